"""Whole models on a GPU, beside PyTorch. Each step ends by reading its result, which waits for the GPU."""

import functools
import math
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from nbla import _core
from report import Bench, milliseconds, print_header, print_row
from workers import Worker, WorkerError, in_turns
from workloads import WORKLOADS

# Our engine and PyTorch's. By default, PyTorch convolves in TF32 and multiplies in float32.
PAIRS = {
    "float32": ("nbla GPU", "PyTorch GPU float32"),
    "TF32": ("nbla GPU TF32", "PyTorch GPU"),
    "half": ("nbla GPU half", "PyTorch GPU autocast"),
    "bfloat16": ("nbla GPU bfloat16", "PyTorch GPU autocast"),
}
OURS = [ours for ours, _ in PAIRS.values()]
THEIRS = list(dict.fromkeys(theirs for _, theirs in PAIRS.values()))
ROUND_SECONDS = 0.1
CHECKED_STEPS = 3
WARMING_STEPS = 16  # within which a plan becomes a graph


class Engines:
    """Starting CUDA takes seconds, so each engine keeps its process from model to model, unless it fails."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.workers: dict[str, Worker] = {}

    def start(self, name: str, engine: str) -> list[float] | None:
        """The results of the first steps."""
        if engine not in self.workers:
            tf32 = "1" if engine == PAIRS["TF32"][0] else ""
            self.workers[engine] = self.bench.worker(
                engine, "engines", NBLA_CUDA_TF32=tf32, OMP_PROC_BIND="false"
            )
        try:
            return list(
                self.workers[engine].call("start", name, engine, WARMING_STEPS)["results"][:CHECKED_STEPS]
            )
        except WorkerError as error:
            self.bench.fail(f"{name} on {engine}", error)
            self.close(engine)
            return None

    def close(self, engine: str) -> None:
        self.workers.pop(engine).__exit__()

    def seconds(self, name: str) -> dict[str, float]:
        """Of each engine that can run the model."""
        engines = OURS + THEIRS
        if len(WORKLOADS[name].shape) == 4:
            engines += [f"{theirs} NHWC" for theirs in THEIRS]
        with ThreadPoolExecutor(len(engines)) as pool:
            results = dict(zip(engines, pool.map(functools.partial(self.start, name), engines), strict=True))
        for precision, pair in PAIRS.items():
            ours, theirs = (results[engine] for engine in pair)
            tolerance = 5e-2 if precision in ("half", "bfloat16") else 1e-2
            if (
                ours
                and theirs
                and not all(map(functools.partial(math.isclose, rel_tol=tolerance), ours, theirs))
            ):
                self.bench.fail(
                    f"{name} in {precision}", f"the results are {ours}, but PyTorch's are {theirs}"
                )
        timers = {
            engine: functools.partial(self.workers[engine].call, "step_seconds", ROUND_SECONDS, 2)
            for engine in engines
            if results[engine]
        }
        return in_turns(timers, self.bench.rounds)


def run(bench: Bench) -> None:
    print(*_core.gpu_report(), "Times are in ms. PyTorch's is that of its faster memory format.", sep="\n")
    print_header("Model", *(title for pair in PAIRS.values() for title in (*pair, "Speed-up")))
    engines, speedups = Engines(bench), defaultdict(list)
    for name in bench.chosen(WORKLOADS):
        try:
            seconds = engines.seconds(name)
        except WorkerError as error:
            bench.fail(name, error)
            continue
        cells = [name]
        for precision, (ours, theirs) in PAIRS.items():
            best = min(
                (seconds[engine] for engine in (theirs, f"{theirs} NHWC") if engine in seconds), default=None
            )
            cells += [milliseconds(seconds.get(ours)), milliseconds(best), ""]
            if best and ours in seconds:
                speedups[precision].append(best / seconds[ours])
                cells[-1] = f"{speedups[precision][-1]:.2f}"
        print_row(cells)
    for engine in list(engines.workers):
        engines.close(engine)
    print()
    for precision, values in speedups.items():
        bench.target(f"{precision}, mean speed-up", statistics.geometric_mean(values), 1)
