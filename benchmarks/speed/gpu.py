"""Whole models on a GPU, beside PyTorch. Each step ends by reading its result, which waits for the GPU."""

import statistics

import models
from nbla import _core
from report import Bench, milliseconds, print_header, print_row
from workers import WorkerError
from workloads import WORKLOADS

OURS, PEERS = "nbla GPU", ("PyTorch GPU", "PyTorch GPU NHWC")


def run(bench: Bench) -> None:
    print(*_core.gpu_report(), "Times are in ms, in float32 without TF32.", sep="\n")
    print_header("Model", "nbla", "PyTorch", "Speed-up")
    speedups = []
    for name in bench.chosen(WORKLOADS):
        try:
            row = models.side_by_side(bench, name, [OURS, *PEERS])
        except WorkerError as error:
            bench.fail(name, error)
            continue
        ours, theirs = row.seconds[OURS], min(row.seconds[peer] for peer in PEERS)
        speedups.append(theirs / ours)
        print_row([name, milliseconds(ours), milliseconds(theirs), f"{speedups[-1]:.2f}"])
    if speedups:
        print(f"\nThe geometric mean is {statistics.geometric_mean(speedups):.2f}.")
