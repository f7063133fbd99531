"""What a memory budget saves and what it costs, on ResNet-50 and on a plain 100-layer network.

Each setting trains in a process of its own, in alternating rounds. The peak is the process's own, from
before the model is built, first step included. Exits with 1 if a budget costs more time than its target.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import nbla as nn
import nbla.solvers as S

sys.path.insert(0, str(Path(__file__).parent / "speed"))
from layers import NnablaLayers, Tensor
from machine import resident_bytes
from workers import call_in_own_process
from workloads import Vocabulary, classify, conv_bn, resnet50

MEGABYTE = 1e6


def plain100(L: Vocabulary, h: Tensor, labels: Tensor) -> Tensor:
    for _ in range(100):
        h = L.relu(conv_bn(L, h, 64, 3))
    return classify(L, L.global_pool(h), labels, 1000)


@dataclass(frozen=True)
class Case:
    model: Callable[[Vocabulary, Tensor, Tensor], Tensor]
    shape: tuple[int, ...]
    share: float  # of the unconstrained arena
    most_slowdown: float


CASES = {
    "resnet50": Case(resnet50, (32, 3, 224, 224), 1 / 2, 1.3),
    "plain100": Case(plain100, (32, 3, 32, 32), 1 / 4, 1.5),
}


def train(name: str, budget: int, steps: int) -> dict[str, float]:
    case = CASES[name]
    nn.set_memory_budget(budget or None)
    rng = np.random.default_rng(0)
    images = rng.standard_normal(case.shape, np.float32)
    baseline = resident_bytes("VmRSS")
    layers = NnablaLayers(training=True)
    labels = nn.Variable.from_numpy_array(rng.integers(0, 1000, (len(images), 1)))
    loss = case.model(layers, nn.Variable.from_numpy_array(images), labels)
    solver = S.Momentum(1e-4)
    solver.set_parameters({str(i): w for i, w in enumerate(layers.weights) if w.need_grad})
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


def compare(name: str, rounds: int, steps: int) -> bool:
    case = CASES[name]
    train_afresh = functools.partial(call_in_own_process, sys.executable, "memory_budget", "train", name)
    free, capped = [], []
    for _ in range(rounds):
        free.append(train_afresh(0, steps))
        capped.append(train_afresh(int(case.share * free[0]["arena"]), steps))
    seconds = [statistics.median(run["seconds"] for run in runs) for runs in (free, capped)]
    for label, runs, step in zip(("no budget", f"{case.share:.0%}"), (free, capped), seconds, strict=True):
        arena, peak = runs[0]["arena"] / MEGABYTE, runs[0]["peak"] / MEGABYTE
        print(f"{name:10}{label:>10}   arena {arena:5.0f} MB   peak {peak:5.0f} MB   step {step:.2f} s")
    slowdown, same = seconds[1] / seconds[0], free[0]["loss"] == capped[0]["loss"]
    print(f"{name:10}{slowdown:.2f} times the step time (target {case.most_slowdown}); same loss: {same}")
    return bool(same and slowdown <= case.most_slowdown)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=2, help="timed steps in each round")
    args = parser.parse_args()
    met = [compare(name, args.rounds, args.steps) for name in args.names]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
