"""How long planning takes.

    python benchmarks/planning_time.py [graphs] [sizes]

graphs: in interpreted training steps of the same graph, as the graph grows. The graphs are on tiny arrays,
so that running them is as cheap as it can be. Exits with 1 if planning 10,000 nodes takes more than ten
interpreted steps, or if ten times the nodes take more than twenty times as long.

sizes: what a compiled transformer takes at a size that it has never seen, beside the same size again, and
how the process grows over 5,000 sizes. Exits with 1 if a new size takes over 1.15 times as long, or if the
last 4,000 sizes add more than 4 MB.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "speed"))
import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from machine import resident_bytes
from nbla import deploy

SIZES = (10_000, 100_000)
MOST_STEPS, MOST_GROWTH = 10, 20
REPEATS = 3
MOST_RATIO, MOST_ADDED_MB = 1.15, 4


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


def time_graphs() -> bool:
    print(f"{'graph':12}{'nodes':>8}{'interpreted':>14}{'planned':>12}{'planning':>12}{'in steps':>10}")
    met = True
    for build in (elementwise, recurrent, residual):
        rows = [measure(build, nodes) for nodes in SIZES]
        for nodes, (interpreted, planned, planning) in zip(SIZES, rows, strict=True):
            times = f"{1e3 * interpreted:11.0f} ms{1e3 * planned:9.0f} ms{1e3 * planning:9.0f} ms"
            print(f"{build.__name__:12}{nodes:8}{times}{planning / interpreted:10.1f}")
        met &= rows[0][2] <= MOST_STEPS * rows[0][0] and rows[1][2] <= MOST_GROWTH * rows[0][2]
    return met


class Transformer(NamedTuple):
    layers: int
    width: int
    heads: int
    has_cache: bool = False

    def build(self, first: Any, second: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The sizes are a batch and its length; with a KV cache, the tokens that are new and those before."""
        batch, length = (1, first) if self.has_cache else (first, second)
        h = nn.Variable((batch, length, self.width))
        inputs = {"x": h}
        outputs: dict[str, Any] = {}

        def dense(x: Any, name: str, factor: int = 1) -> Any:
            return PF.affine(x, factor * self.width, base_axis=2, name=name)

        def by_head(x: Any, name: str) -> Any:
            y = F.transpose(F.reshape(dense(x, name), (batch, length, self.heads, -1)), (0, 2, 1, 3))
            if self.has_cache and name != "query":
                port = f"{name}{layer}"
                inputs[f"past_{port}"] = past = nn.Variable((1, self.heads, second, self.width // self.heads))
                outputs[port] = y = F.concatenate(past, y, axis=2)
            return y

        for layer in range(self.layers):
            with nn.parameter_scope(f"layer{layer}"):
                x = PF.layer_normalization(h, batch_axis=[0, 1], name="first")
                scores = F.batch_matmul(by_head(x, "query"), by_head(x, "key"), transpose_b=True)
                attended = F.batch_matmul(F.softmax(scores * 0.125), by_head(x, "value"))
                h = h + dense(F.reshape(F.transpose(attended, (0, 2, 1, 3)), h.shape), "out")
                x = PF.layer_normalization(h, batch_axis=[0, 1], name="second")
                h = h + dense(F.gelu(dense(x, "up", 4)), "down")
        return inputs, {"y": h, **outputs}

    def compiled(self, folder: str) -> deploy.Model:
        path = Path(folder, f"{self.layers}x{self.width}.nbla")
        with nn.parameter_scope("", {}):
            deploy.save(path, self.build)
        return deploy.load(path)

    def arrays(self, first: int, second: int) -> list[Any]:
        if not self.has_cache:
            return [np.ones((first, second, self.width), np.float32)]
        past = np.ones((1, self.heads, second, self.width // self.heads), np.float32)
        return [np.ones((1, first, self.width), np.float32), *[past] * (2 * self.layers)]


def new_and_seen_seconds(
    transformer: Transformer, sizes: Sequence[tuple[int, int]], folder: str
) -> tuple[float, float]:
    """The medians over the sizes. The first size packs the weights, and does not count."""
    model, rows = transformer.compiled(folder), []
    for size in sizes:
        arrays, times = transformer.arrays(*size), [time.perf_counter()]
        for _ in range(2):
            model(*arrays)
            times.append(time.perf_counter())
        rows.append(np.diff(times))
    new, seen = np.transpose(rows[1:])
    return np.median(seen) + np.median(new - seen), np.median(seen)


def time_sizes(folder: str) -> bool:
    cases = {
        "encoder, 6 layers": (Transformer(6, 384, 12), [(1, length) for length in range(8, 49)]),
        "decoder, 30 layers": (Transformer(30, 256, 4, True), [(1, past) for past in range(24, 89)]),
    }
    print(f"{'model':20}{'new size':>12}{'seen size':>12}{'ratio':>8}")
    met = True
    for name, (transformer, sizes) in cases.items():
        new, seen = new_and_seen_seconds(transformer, sizes, folder)
        print(f"{name:20}{1e3 * new:9.2f} ms{1e3 * seen:9.2f} ms{new / seen:8.2f}")
        met &= new <= MOST_RATIO * seen

    small = Transformer(4, 8, 1)
    model, resident = small.compiled(folder), {}
    all_sizes = np.random.RandomState(0).permutation(list(itertools.product(range(1, 51), range(1, 101))))
    for count, size in enumerate(all_sizes.tolist(), 1):
        model(*small.arrays(*size))
        if count in (1, 1000, 5000):
            resident[count] = resident_bytes("VmRSS") / 2**20
    print("resident:", ", ".join(f"{mb:.1f} MB after size {count:,}" for count, mb in resident.items()))
    return met and resident[5000] - resident[1000] <= MOST_ADDED_MB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="graphs or sizes; default: both")
    parts = parser.parse_args().parts or ["graphs", "sizes"]
    if unknown := set(parts) - {"graphs", "sizes"}:
        parser.error(f"the parts are graphs and sizes, got {', '.join(sorted(unknown))}")
    met = True
    if "sizes" in parts:
        with tempfile.TemporaryDirectory() as folder:
            met &= time_sizes(folder)
    if "graphs" in parts:
        met &= time_graphs()
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
