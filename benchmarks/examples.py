"""The time for a training step of each example, on nbla and on nnabla 1.39.

    python benchmarks/examples.py [--nnabla-python PYTHON] [NAME...]

PYTHON is an interpreter that has nnabla 1.39, matplotlib and scikit-learn. Each example runs unchanged,
with its defaults, for a few seconds. It reports each step's loss to its progress bar, so a step is the time
between two such reports, and includes the example's own NumPy code. The figure is the median over groups of
four steps, without the first step.

The exit status is 1 if an example is slower than on 1.39, or the geometric mean of the ratios is below 8.
"""

import argparse
import contextlib
import io
import math
import os
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

sys.path.insert(0, str(Path(__file__).parent / "speed"))
from workers import WorkerError, call_in_own_process

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
SECONDS = {"nbla": 2.5, "nnabla": 3.0}  # after the first step
GROUP = 4  # Some examples do more at every second or fourth step.
LOSS_TOLERANCE = 1e-3
LEAST_MEAN_RATIO = 8


class Measurement(NamedTuple):
    first_loss: float
    seconds: float


class MeasuredEnough(Exception):
    """Stops an example before its evaluation."""


def watch(example: str, seconds: float) -> Measurement:
    """Runs an example in this process, silently and in an empty folder."""
    losses: list[float] = []
    times: list[float] = []

    def set_postfix(bar: Any, *_: Any, loss: float | None = None, **__: Any) -> None:
        if loss is None:
            return
        losses.append(float(loss))
        times.append(time.perf_counter())
        if len(times) == bar.total or (len(times) > GROUP and times[-1] - times[0] > seconds):
            raise MeasuredEnough

    tqdm.set_postfix = set_postfix
    sys.argv = [example]
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        os.chdir(folder)
        try:
            runpy.run_path(example, run_name="__main__")
        except MeasuredEnough:
            groups = [(times[end] - times[end - GROUP]) / GROUP for end in range(GROUP, len(times), GROUP)]
            return Measurement(losses[0], statistics.median(groups))
    raise RuntimeError("its progress bar was given too few losses")


def measure(library: str, python: str, example: Path) -> Measurement | None:
    """None if the example fails, with the reason on the standard error."""
    try:
        return Measurement(*call_in_own_process(python, "examples", "watch", str(example), SECONDS[library]))
    except WorkerError as error:
        print(f"{example.name} fails on {library}: {error}", file=sys.stderr)
        return None


def compare_losses(ours: float, theirs: float) -> str:
    same = math.isclose(ours, theirs, rel_tol=LOSS_TOLERANCE)
    return f"the same: {ours:.4g}" if same else f"{ours:.4g} against {theirs:.4g}"


def main() -> int:
    examples = {
        path.stem: path
        for path in sorted(EXAMPLES.glob("*.py"))
        if '"--steps"' in (text := path.read_text(encoding="utf-8")) and "import nnabla" in text
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--nnabla-python", type=os.path.abspath, metavar="PYTHON")
    options = parser.parse_args()
    if unknown := set(options.names) - set(examples):
        parser.error(f"no example is named {', '.join(sorted(unknown))}; there are {', '.join(examples)}")
    if options.nnabla_python and not os.path.isfile(options.nnabla_python):
        parser.error(f"--nnabla-python must be the path of an interpreter, got {options.nnabla_python}")

    print("| Example | nbla, ms | nnabla 1.39, ms | Ratio | First loss |\n|---|--:|--:|--:|---|")
    ratios = []
    for name in options.names or examples:
        ours = measure("nbla", sys.executable, examples[name])
        if ours is None:
            return 1
        if not options.nnabla_python:
            rest = f" | | {ours.first_loss:.4g}"
        elif theirs := measure("nnabla", options.nnabla_python, examples[name]):
            ratios.append(theirs.seconds / ours.seconds)
            losses = compare_losses(ours.first_loss, theirs.first_loss)
            rest = f"{1000 * theirs.seconds:.2f} | {ratios[-1]:.1f} | {losses}"
        else:
            rest = f"cannot run | | {ours.first_loss:.4g}"
        print(f"| `{name}` | {1000 * ours.seconds:.2f} | {rest} |", flush=True)
    if not ratios:
        return int(bool(options.nnabla_python))
    mean = statistics.geometric_mean(ratios)
    print(f"| geometric mean of {len(ratios)} | | | {mean:.1f} | |")
    return int(min(ratios) <= 1 or mean < LEAST_MEAN_RATIO)


if __name__ == "__main__":
    sys.exit(main())
