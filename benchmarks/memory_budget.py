"""What a memory budget saves and what it costs, on ResNet-50 and on a plain 100-layer network.

Each setting trains in a process of its own, in alternating rounds. The peak is the process's own, from
before the model is built, first step included. Exits with 1 if a budget costs more time than its target.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S

MEGABYTE = 1e6


def conv_bn(x: Any, maps: int, size: int, name: str, stride: int = 1) -> Any:
    with nn.parameter_scope(name):
        h = PF.convolution(x, maps, (size, size), (size // 2,) * 2, (stride,) * 2, with_bias=False)
        return PF.batch_normalization(h)


def resnet50(x: Any) -> Any:
    h = F.max_pooling(F.relu(conv_bn(x, 64, 7, "stem", 2)), (3, 3), (2, 2), pad=(1, 1))
    for stage, units in enumerate((3, 4, 6, 3)):
        for unit in range(units):
            stride = 2 if stage and not unit else 1
            with nn.parameter_scope(f"stage{stage}/unit{unit}"):
                y = F.relu(conv_bn(h, 64 << stage, 1, "reduce"))
                y = F.relu(conv_bn(y, 64 << stage, 3, "convolve", stride))
                y = conv_bn(y, 256 << stage, 1, "expand")
                h = F.relu(y + (h if unit else conv_bn(h, 256 << stage, 1, "shortcut", stride)))
    return h


def plain100(h: Any) -> Any:
    for layer in range(100):
        h = F.relu(conv_bn(h, 64, 3, f"layer{layer}"))
    return h


@dataclass(frozen=True)
class Case:
    features: Callable[[Any], Any]
    shape: tuple[int, ...]
    share: float  # of the unconstrained arena
    most_slowdown: float


CASES = {
    "resnet50": Case(resnet50, (32, 3, 224, 224), 1 / 2, 1.3),
    "plain100": Case(plain100, (32, 3, 32, 32), 1 / 4, 1.5),
}


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def train(case: Case, budget: int, steps: int) -> dict[str, float]:
    nn.set_memory_budget(budget or None)
    rng = np.random.default_rng(0)
    images = rng.standard_normal(case.shape, np.float32)
    baseline = resident_bytes("VmRSS")
    logits = PF.affine(F.global_average_pooling(case.features(nn.Variable.from_numpy_array(images))), 1000)
    labels = nn.Variable.from_numpy_array(rng.integers(0, 1000, (len(images), 1)))
    loss = F.mean(F.softmax_cross_entropy(logits, labels))
    solver = S.Momentum(1e-4)
    solver.set_parameters(nn.get_parameters())
    times = []
    for _ in range(1 + steps):
        start = time.perf_counter()
        loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.update()
        times.append(time.perf_counter() - start)
    peak = resident_bytes("VmHWM") - baseline
    arena = nn.explain(loss, timed=False).arena_bytes
    return {"seconds": statistics.median(times[1:]), "peak": peak, "arena": arena, "loss": float(loss.d)}


def in_own_process(name: str, budget: int, steps: int) -> dict[str, float]:
    command = [sys.executable, __file__, name, "--steps", str(steps), "--one-budget", str(budget)]
    result: dict[str, float] = json.loads(subprocess.check_output(command))
    return result


def compare(name: str, rounds: int, steps: int) -> bool:
    case = CASES[name]
    free, capped = [], []
    for _ in range(rounds):
        free.append(in_own_process(name, 0, steps))
        capped.append(in_own_process(name, int(case.share * free[0]["arena"]), steps))
    seconds = [statistics.median(run["seconds"] for run in runs) for runs in (free, capped)]
    for label, runs, step in zip(("no budget", f"{case.share:.0%}"), (free, capped), seconds, strict=True):
        arena, peak = runs[0]["arena"] / MEGABYTE, runs[0]["peak"] / MEGABYTE
        print(f"{name:10}{label:>10}   arena {arena:5.0f} MB   peak {peak:5.0f} MB   step {step:.2f} s")
    slowdown, same = seconds[1] / seconds[0], free[0]["loss"] == capped[0]["loss"]
    print(f"{name:10}{slowdown:.2f} times the step time (target {case.most_slowdown}); same loss: {same}")
    return same and slowdown <= case.most_slowdown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2, help="timed steps in each round")
    parser.add_argument("--one-budget", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one_budget is not None:
        print(json.dumps(train(CASES[args.names[0]], args.one_budget, args.steps)))
        return 0
    met = [compare(name, args.rounds, args.steps) for name in args.names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
