"""Some 200 products and convolutions beside PyTorch: values and time, forward and both gradients."""

import csv
import dataclasses
import functools
import statistics

import numpy as np

from report import Bench, print_header, print_row
from shapes import FAMILIES, Case, cases
from workers import Worker, in_turns

PASSES = ("forward", "data", "weight")
SHAPES_IN_A_FAMILY = 12
ROUND_SECONDS = 0.01
TOLERANCE = 1e-4  # of the largest value

Times = dict[str, dict[str, float]]  # by pass and engine


def measure(bench: Bench, workers: dict[str, Worker], case: Case) -> Times:
    ours, theirs = (worker.call("start", e, dataclasses.asdict(case)) for e, worker in workers.items())
    times = {}
    for name in PASSES:
        error = np.abs(np.subtract(ours[name], theirs[name])).max() / np.abs(theirs[name]).max()
        if not error <= TOLERANCE:
            bench.fail(f"{case}, {name}", f"it differs from PyTorch's by {error:.1e} of the largest value")
        timers = {
            e: functools.partial(w.call, "pass_seconds", name, ROUND_SECONDS) for e, w in workers.items()
        }
        times[name] = in_turns(timers, bench.rounds)
    return times


def speedup(times: Times, passes: tuple[str, ...] = PASSES) -> float:
    return sum(times[name]["PyTorch"] for name in passes) / sum(times[name]["nbla"] for name in passes)


def save(bench: Bench, table: dict[Case, Times]) -> None:
    with open(bench.output / "sweep.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["shape", "pass", "GFLOP", "nbla ms", "PyTorch ms", "speed-up"])
        for case, times in table.items():
            for name, seconds in times.items():
                figures = case.flops / 1e9, *(1e3 * s for s in seconds.values()), speedup(times, (name,))
                writer.writerow([case, name, *(f"{figure:.3g}" for figure in figures)])


def run(bench: Bench) -> None:
    print("Speed-ups over PyTorch, as geometric means. A shape's is that of its three passes together.")
    print_header("Family", "Forward", "Data gradient", "Weight gradient", "Shapes", "Slowest shape")
    table: dict[Case, Times] = {}
    with bench.worker("nbla", "passes") as ours, bench.worker("PyTorch", "passes") as theirs:
        for family in bench.chosen(FAMILIES):
            drawn = cases(family, SHAPES_IN_A_FAMILY, bench.seed)
            rows = {case: measure(bench, {"nbla": ours, "PyTorch": theirs}, case) for case in drawn}
            columns = [*((name,) for name in PASSES), PASSES]
            means = [
                statistics.geometric_mean(speedup(t, passes) for t in rows.values()) for passes in columns
            ]
            least, slowest = min((speedup(times), str(case)) for case, times in rows.items())
            print_row([family, *(f"{mean:.2f}" for mean in means), f"{least:.2f} ({slowest})"])
            table |= rows
    print()
    if table:
        save(bench, table)
        speedups = [speedup(times) for times in table.values()]
        bench.target(f"{len(table)} shapes, mean speed-up", statistics.geometric_mean(speedups), 1.2)
        bench.target(f"{len(table)} shapes, least speed-up", min(speedups), 0.7)
        singles = [speedup(times, (name,)) for times in table.values() for name in PASSES]
        print(f"{sum(single < 0.7 for single in singles)} of {len(singles)} single passes are below 0.7.")
