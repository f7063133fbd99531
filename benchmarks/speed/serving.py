"""Streams of requests to pretrained models, beside ONNX Runtime and OpenVINO."""

import statistics

from report import Bench, milliseconds, print_header, print_row
from serving_engines import ENGINES
from serving_jobs import JOBS
from workers import WorkerError

TOLERANCE = 1e-3  # of the outputs' spread


def medians_in_turns(bench: Bench, folder: str) -> dict[str, dict[str, float]]:
    """By measure, and then by engine."""
    turns: dict[str, list[dict[str, float]]] = {engine: [] for engine in ENGINES}
    for _ in range(bench.rounds):
        for engine, results in turns.items():
            with bench.worker(engine, "serving_engines") as worker:
                results.append(worker.call("serve", engine, folder))
    return {
        measure: {engine: statistics.median(r[measure] for r in results) for engine, results in turns.items()}
        for measure in turns["nbla"][0]
    }


def over_best_peer(values: dict[str, float]) -> float:
    return values["nbla"] / min(value for engine, value in values.items() if engine != "nbla")


def compare(bench: Bench, name: str) -> tuple[float, float]:
    """Prints the job's row, and returns our speed-up and our share of the leaner peer's memory."""
    folder = str(bench.output / "serving" / name)
    with bench.worker("peers", "serving_engines") as worker:
        worker.call("prepare", name, folder)
    medians = medians_in_turns(bench, folder)
    speedup, error = 1 / over_best_peer(medians["seconds"]), medians["error"]["nbla"]
    megabytes = " / ".join(f"{value:.0f}" for value in medians["megabytes"].values())
    first = " / ".join(f"{value:.1f}" for value in medians["first_seconds"].values())
    times = map(milliseconds, medians["seconds"].values())
    print_row([name, *times, f"{speedup:.2f}", megabytes, first, f"{error:.0e}"])
    if not error <= TOLERANCE:
        bench.fail(name, "its outputs are not ONNX Runtime's")
    return speedup, over_best_peer(medians["megabytes"])


def run(bench: Bench) -> None:
    print("Times are in ms for each request. Memory and the first answer are in the engines' order.")
    print_header("Job", *ENGINES, "Speed-up", "MB", "First answer, s", "Error")
    ratios = []
    for name in bench.chosen(JOBS):
        try:
            ratios.append(compare(bench, name))
        except WorkerError as error:
            bench.fail(name, error)
    print()
    if ratios:
        speedups, memories = zip(*ratios, strict=True)
        bench.target("serving, mean speed-up", statistics.geometric_mean(speedups), 1.15)
        bench.target("serving, least speed-up", min(speedups), 0.95)
        bench.target("serving, mean share of memory", statistics.geometric_mean(memories), most=1)
