"""How long planning takes, in interpreted training steps of the same graph, as the graph grows.

The graphs are on tiny arrays, so that running them is as cheap as it can be. Exits with 1 if planning 10,000
nodes takes more than ten interpreted steps, or if ten times the nodes take more than twenty times as long.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import nbla as nn
import nbla.functions as F

SIZES = (10_000, 100_000)
MOST_STEPS, MOST_GROWTH = 10, 20
REPEATS = 3


def weight(*shape: int) -> nn.Variable:
    return nn.Variable.from_numpy_array(np.full(shape, 0.01, np.float32), need_grad=True)


def elementwise(nodes: int) -> Any:
    h = weight(16)
    for _ in range(nodes // 2):
        h = F.tanh(h + 0.1)
    return h


def recurrent(nodes: int) -> Any:
    """One weight, used at every step."""
    h, w = weight(4, 16), weight(16, 16)
    for _ in range(nodes // 4):
        h = F.sigmoid(h) * F.tanh(F.affine(h, w))
    return h


def residual(nodes: int) -> Any:
    h = weight(4, 16)
    for _ in range(nodes // 3):
        h = h - F.relu(F.affine(h, weight(16, 16), weight(16)))
    return h


def step_seconds(root: nn.Variable, mode: str) -> float:
    nn.set_plan_mode(mode)
    start = time.perf_counter()
    root.forward(clear_no_need_grad=True)
    root.backward(clear_buffer=True)
    return time.perf_counter() - start


def measure(build: Callable[[int], Any], nodes: int) -> tuple[float, float, float]:
    """The least seconds that an interpreted step, a planned step and planning took."""
    rows = []
    for _ in range(REPEATS):
        root = F.sum(build(nodes))
        step_seconds(root, "off")
        interpreted, first, planned = (step_seconds(root, mode) for mode in ("off", "always", "always"))
        rows.append((interpreted, planned, first - planned))
    interpreted, planned, planning = np.min(rows, axis=0)
    return interpreted, planned, planning


def main() -> int:
    print(f"{'graph':12}{'nodes':>8}{'interpreted':>14}{'planned':>12}{'planning':>12}{'in steps':>10}")
    met = True
    for build in (elementwise, recurrent, residual):
        rows = [measure(build, nodes) for nodes in SIZES]
        for nodes, (interpreted, planned, planning) in zip(SIZES, rows, strict=True):
            times = f"{1e3 * interpreted:11.0f} ms{1e3 * planned:9.0f} ms{1e3 * planning:9.0f} ms"
            print(f"{build.__name__:12}{nodes:8}{times}{planning / interpreted:10.1f}")
        met &= rows[0][2] <= MOST_STEPS * rows[0][0] and rows[1][2] <= MOST_GROWTH * rows[0][2]
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
