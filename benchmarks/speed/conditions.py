"""The large product against the machine's peak, and speed under other conditions than a quiet machine."""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator

import machine
from models import ROUND_SECONDS
from report import Bench
from workers import in_turns

LARGE = 2048
CONVOLUTION_NETWORKS = ("resnet23", "cnn13", "resnet50", "resnet50-infer", "mobilenet2-infer")
CONTENDED = ("resnet23", "transformer", "lstm", "policy", "mobilenet2-infer")


def large_product(bench: Bench) -> None:
    for threads in sorted({1, machine.cores()}):
        with bench.worker("nbla", "passes", OMP_NUM_THREADS=str(threads)) as worker:
            worker.call("start", "nbla", {"m": LARGE, "k": LARGE, "n": LARGE})
            # The peak is the best of several trials, so the product is too. They take turns, because a shared
            # core's speed changes from one second to the next.
            flops, peaks = [], []
            for _ in range(bench.rounds):
                seconds = min(worker.call("pass_seconds", "forward", 0) for _ in range(machine.TRIALS))
                flops.append(2 * LARGE**3 / seconds)
                peaks.append(machine.peak_flops(bench.isa, threads))
        share = max(flops) / max(peaks)
        bench.target(
            f"product of {LARGE}-square matrices, {threads} thread(s), share of the peak", share, 0.85
        )


def two_threads(bench: Bench) -> None:
    gains: dict[str, list[float]] = {"nbla": [], "PyTorch NHWC": []}
    for name in CONVOLUTION_NETWORKS:
        for engine, found in gains.items():
            with contextlib.ExitStack() as stack:
                timers = {}
                for threads in "12":
                    worker = stack.enter_context(bench.worker(engine, "engines", OMP_NUM_THREADS=threads))
                    worker.call("start", name, engine, 2)
                    timers[threads] = functools.partial(worker.call, "step_seconds", ROUND_SECONDS, 1)
                seconds = in_turns(timers, bench.rounds)
            found.append(seconds["1"] / seconds["2"])
        print(f"{name}, two threads over one:", *(f"{e} {found[-1]:.2f}" for e, found in gains.items()))
    ours, theirs = map(statistics.geometric_mean, gains.values())
    bench.target("two threads over one, mean, against PyTorch's", ours, theirs)


@contextlib.contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-c", "print(flush=True)\nwhile True: pass"], stdout=subprocess.PIPE
    ) as spinner:
        try:
            assert spinner.stdout and spinner.stdout.readline()
            yield
        finally:
            spinner.kill()


def busy_core(bench: Bench) -> None:
    for name in CONTENDED:
        with bench.worker("nbla", "engines") as worker:
            worker.call("start", name, "nbla", 2)
            timer = functools.partial(worker.call, "step_seconds", ROUND_SECONDS, 2)
            seconds = in_turns({"quiet": timer, "busy": one_core_busy()(timer)}, bench.rounds)
        bench.target(
            f"{name}, time with a core busy over the quiet time", seconds["busy"] / seconds["quiet"], most=2.2
        )


def import_seconds(bench: Bench, module: str) -> float:
    """From compiled bytecode, as an installed package has it."""
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(bench.output / "bytecode"),
    }
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(
        subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True).stdout
    )


def importing(bench: Bench) -> None:
    seconds = in_turns(
        {name: functools.partial(import_seconds, bench, name) for name in ("nnabla", "numpy")}, 15
    )
    bench.target("import nnabla over import numpy", seconds["nnabla"] / seconds["numpy"], most=2)


CONDITIONS = {
    "large-product": large_product,
    "two-threads": two_threads,
    "busy-core": busy_core,
    "import": importing,
}


def run(bench: Bench) -> None:
    for name in bench.chosen(CONDITIONS):
        CONDITIONS[name](bench)
