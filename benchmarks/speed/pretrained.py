"""Pretrained ONNX models beside ONNX Runtime: their outputs and their time, at two input shapes each."""

import functools
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from engines import onnxruntime_session
from pretrained_models import PRETRAINED, Inputs
from report import Bench, milliseconds, print_header, print_row
from workers import WorkerError, in_turns, median_seconds

ENGINES = ("nbla", "ONNX Runtime")
ROUND_SECONDS = 0.3
TOLERANCE = 1e-4  # of the largest value

_model: Callable[[Inputs], Any]
_inputs: Inputs


def first_output_of(engine: str, path: str) -> Callable[[Inputs], Any]:
    if engine == "nbla":
        import nbla.onnx

        model = nbla.onnx.load(path)
        return lambda inputs: next(iter(model.run(inputs).values()))
    session = onnxruntime_session(path)
    return lambda inputs: session.run(None, inputs)[0]


def load(engine: str, path: str) -> None:
    """This and the next two run in a worker."""
    global _model
    _model = first_output_of(engine, path)


def save_outputs(name: str, shape: list[int], path: str) -> None:
    """Of two runs, since nbla may plan only the second."""
    global _inputs
    _inputs = PRETRAINED[name].inputs(tuple(shape))
    np.save(path, [_model(_inputs).copy() for _ in range(2)])


def run_seconds() -> float:
    return median_seconds(lambda: _model(_inputs), ROUND_SECONDS, 1)


def compare(bench: Bench, name: str, source: str) -> list[float]:
    """Prints a row for each shape, and returns their speed-ups."""
    with bench.worker("peers", "pretrained_models") as exporter:
        path = exporter.call("fetch", name, source, str(bench.output / "pretrained"))
    speedups, scratch = [], bench.output / "outputs.npy"
    with bench.worker("nbla", "pretrained") as ours, bench.worker("peers", "pretrained") as theirs:
        workers = dict(zip(ENGINES, (ours, theirs), strict=True))
        for engine, worker in workers.items():
            worker.call("load", engine, path)
        for shape in PRETRAINED[name].shapes:
            outputs = []
            for worker in workers.values():
                worker.call("save_outputs", name, shape, str(scratch))
                outputs.append(np.load(scratch))
                scratch.unlink()
            error = np.abs(outputs[0] - outputs[1]).max() / np.abs(outputs[1]).max()
            timers = {engine: functools.partial(w.call, "run_seconds") for engine, w in workers.items()}
            seconds = in_turns(timers, bench.rounds)
            speedups.append(seconds["ONNX Runtime"] / seconds["nbla"])
            times = map(milliseconds, seconds.values())
            print_row(
                [name, source, "x".join(map(str, shape)), f"{error:.0e}", *times, f"{speedups[-1]:.2f}"]
            )
            if outputs[0].shape != outputs[1].shape or not error <= TOLERANCE:
                bench.fail(name, "its outputs are not ONNX Runtime's")
    return speedups


def run(bench: Bench) -> None:
    print("The difference is a share of the largest output. Times are in ms.")
    print_header("Model", "Exporter", "Input", "Difference", *ENGINES, "Speed-up")
    speedups = []
    for name in bench.chosen(PRETRAINED):
        for source in PRETRAINED[name].sources:
            try:
                speedups += compare(bench, name, source)
            except WorkerError as error:
                bench.fail(f"{name}, {source}", error)
    print()
    if speedups:
        bench.target("pretrained models, mean speed-up", statistics.geometric_mean(speedups), 1)
        bench.target("pretrained models, least speed-up", min(speedups), 0.85)
