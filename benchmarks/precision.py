"""What int8 gains over float32. Exits with 1 if a target is missed.

It times the inference workloads of `speed/` under `nbla.set_precision`. With --onnx, it compiles those files
instead, and also compares the sizes of the .nbla files, and the executable's peak memory with its file and
arena. The inputs are then zeros.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from executable import MEGABYTE, info_of, number_before, peak_of

import nbla as nn
from nbla import cli, deploy

sys.path.insert(0, str(Path(__file__).parent / "speed"))
from engines import Run
from workers import in_turns, median_seconds
from workloads import WORKLOADS

PRECISIONS = ("float32", "int8")
MOST_FILE_SHARE, MOST_PEAK_OVER_FILE_AND_ARENA = 0.3, 1.2
ROUNDS, SECONDS_IN_TURN, LEAST_RUNS = 7, 0.15, 3


def check_speed(name: str, runs: dict[str, Callable[[], object]], least: float) -> bool:
    def seconds_in(precision: str) -> float:
        nn.set_precision(precision)
        return median_seconds(runs[precision], SECONDS_IN_TURN, LEAST_RUNS)

    seconds = in_turns({precision: partial(seconds_in, precision) for precision in PRECISIONS}, ROUNDS)
    speedup = seconds["float32"] / seconds["int8"]
    print(
        f"{name}: {1e3 * seconds['int8']:.2f} ms in int8 and {1e3 * seconds['float32']:.2f} ms in float32, "
        f"{speedup:.2f} times as fast (target {least})"
    )
    return speedup >= least


def check_workload(name: str, least_speedup: float) -> bool:
    runs: dict[str, Callable[[], object]] = {}
    for precision in PRECISIONS:
        nn.set_precision(precision)
        runs[precision] = Run(WORKLOADS[name], "nbla").step
    return check_speed(name, runs, least_speedup)


def compiled(source: Path, target: Path, precision: str) -> Path:
    if cli.main(["compile", str(source), "-o", str(target), "--precision", precision]) != 0:
        sys.exit(1)
    return target


def check_onnx(source: Path, folder: Path, size_of: Callable[[str], int], least_speedup: float) -> bool:
    files = {p: compiled(source, folder / f"{p}.nbla", p) for p in PRECISIONS}
    models = {precision: deploy.load(file) for precision, file in files.items()}
    ports = models["int8"].inputs
    free = {n: size_of(n) for port in ports for n in port.shape if isinstance(n, str)}
    inputs = [np.zeros([free[n] if isinstance(n, str) else n or 0 for n in x.shape], x.dtype) for x in ports]
    is_fast = check_speed(str(source), {p: partial(models[p], *inputs) for p in PRECISIONS}, least_speedup)

    file_bytes = files["int8"].stat().st_size
    share = file_bytes / files["float32"].stat().st_size
    program = compiled(source, folder / "model", "int8")
    flags = [f"--size={name}={size}" for name, size in free.items()]
    info = info_of(program, *flags)
    arena, peak = number_before("MB to work in", info), peak_of(program, "--bench", "--runs=3", *flags)[0]
    peak_ratio = peak / (file_bytes + MEGABYTE * arena)
    print(
        f"  file: {file_bytes / MEGABYTE:.1f} MB, {share:.3f} of float32's (target {MOST_FILE_SHARE})\n"
        f"  peak at {free or 'its sizes'}: {peak / MEGABYTE:.1f} MB, {peak_ratio:.2f} times the file and "
        f"{arena:.1f} MB of arena (target {MOST_PEAK_OVER_FILE_AND_ARENA})"
    )
    return is_fast and share <= MOST_FILE_SHARE and peak_ratio <= MOST_PEAK_OVER_FILE_AND_ARENA


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnx", type=Path, nargs="+", metavar="FILE", help="the models to measure")
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="a free size of theirs")
    parser.add_argument("--default-size", type=int, default=8, metavar="N", help="every other free size")
    parser.add_argument("--need", type=float, default=0.97, help="the least speed-up; 2.5 for decoding")
    args = parser.parse_args()
    if not args.onnx:
        names = [name for name, work in WORKLOADS.items() if work.mode == "infer"]
        met = [check_workload(name, args.need) for name in names]
        return int(not all(met))
    sizes = {name: int(size) for name, size in (text.rsplit("=", 1) for text in args.size)}
    with tempfile.TemporaryDirectory() as folder:
        met = [
            check_onnx(file, Path(folder), lambda name: sizes.get(name, args.default_size), args.need)
            for file in args.onnx
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
