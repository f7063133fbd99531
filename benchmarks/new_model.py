"""What it costs to write a model in nbla.

    python benchmarks/new_model.py [training] [origins] [--torch-python PYTHON]

training: the time and the lines of examples/language_model.py, beside the same in PyTorch. The time is that
of a whole run, with building, planning and checkpoints. Exits with 1 if the example is longer, or less than
1.4 times as fast.

origins: what recording each function's layer and line of source adds to an eager training step. Exits with 1
if that is over 3%.
"""

import argparse
import ast
import contextlib
import importlib
import io
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parent / "speed"))
sys.path.append(str(Path(__file__).parents[1] / "examples"))
from workers import Worker, in_turns

PROGRAMS = {"nbla": "language_model", "PyTorch": "language_model_in_torch"}
MODEL_AND_LOOP = {"rotary_embedding", "Block", "Decoder", "decoder", "train"}
LEAST_SPEEDUP, MOST_ADDED = 1.4, 0.03


def lines_of(module: str) -> int:
    """Of the model and the training loop, without blank ones."""
    program = importlib.import_module(module)
    source = Path(str(program.__file__)).read_text("utf-8")
    parts = [node for node in ast.parse(source).body if getattr(node, "name", "") in MODEL_AND_LOOP]
    return sum(
        bool(line) for node in parts for line in str(ast.get_source_segment(source, node)).splitlines()
    )


def run_seconds(module: str, steps: int) -> float:
    program = importlib.import_module(module)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        program.train(steps, Path(folder, "run"))
        return time.perf_counter() - start


def training(options: argparse.Namespace) -> bool:
    with Worker(sys.executable, "new_model") as ours, Worker(options.torch_python, "new_model") as theirs:
        workers = {"nbla": ours, "PyTorch": theirs}
        for name, worker in workers.items():  # PyTorch imports much at its first step.
            worker.call("run_seconds", PROGRAMS[name], 1)
        lines = {name: worker.call("lines_of", PROGRAMS[name]) for name, worker in workers.items()}
        timers = {
            name: partial(worker.call, "run_seconds", PROGRAMS[name], options.steps)
            for name, worker in workers.items()
        }
        seconds = in_turns(timers, options.rounds)
    print("| Library | Lines | ms a step |\n|---|--:|--:|")
    for name in PROGRAMS:
        print(f"| {name} | {lines[name]} | {1000 * seconds[name] / options.steps:.1f} |")
    speedup = seconds["PyTorch"] / seconds["nbla"]
    print(f"nbla is {speedup:.2f} times as fast.")
    return bool(speedup >= LEAST_SPEEDUP and lines["nbla"] <= lines["PyTorch"])


def added_by_origins(step: Any, seconds: float) -> float:
    """The median over pairs of steps, one with recording and one without."""
    from nbla import _core

    def timed(records: bool) -> float:
        _core.set_records_origins(records)
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    ratios: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        times = {records: timed(records) for records in ((True, False), (False, True))[len(ratios) % 2]}
        ratios.append(times[True] / times[False])
    return statistics.median(ratios) - 1


def origins(_: argparse.Namespace) -> bool:
    import language_model
    import nbla as nn
    import nbla.functions as F
    import nbla.parametric_functions as PF

    decoder, tokens = language_model.Decoder(), nn.Variable.from_numpy_array(np.ones((1, 8), np.int64))

    def perceptron(batch: int, width: int) -> Any:
        h = nn.Variable.from_numpy_array(np.ones((batch, width), np.float32))
        for layer in range(4):
            h = F.relu(PF.affine(h, width, name=f"{width}/{layer}"))
        return h

    def gated_steps() -> Any:
        h = nn.Variable.from_numpy_array(np.ones((1, 32), np.float32), need_grad=True)
        for _ in range(100):
            h = F.sigmoid(h) * h + F.tanh(h)
        return h

    models = {
        "400 elementwise functions of 32 numbers": gated_steps,
        "the language model, on 8 tokens": lambda: decoder(tokens),
        "a perceptron of 256 units, on 32 samples": partial(perceptron, 32, 256),
        "a perceptron of 8 units, on 1 sample": partial(perceptron, 1, 8),
    }
    print("| Eager training step | Added |\n|---|--:|")
    shares = []
    with nn.auto_forward():
        for name, model in models.items():
            shares.append(added_by_origins(lambda model=model: model().mean().backward(), 1.5))
            print(f"| {name} | {shares[-1]:.1%} |")
    return max(shares) <= MOST_ADDED


def main() -> int:
    parts = {"training": training, "origins": origins}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: both")
    parser.add_argument("--torch-python", type=os.path.abspath, default=sys.executable, metavar="PYTHON")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is named {', '.join(sorted(unknown))}; there are {', '.join(parts)}")
    met = [parts[name](options) for name in options.parts or parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
