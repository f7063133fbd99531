"""What the machine can do at best, measured by two loops in C."""

import ctypes
import functools
import os
import platform
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

LANES = {"avx512": 16, "avx2": 8, "baseline": 4}
CHAINS = 12  # independent sums, enough to hide the latency of a multiply-add
TRIALS = 7
BEYOND_CACHES = 1 << 26  # floats for each thread

SOURCE = """
typedef float Vec __attribute__((vector_size(4 * LANES), aligned(4)));

float multiply_add(long steps, float factor) {
  Vec sums[CHAINS], zero = {0};
  for (int i = 0; i < CHAINS; ++i) sums[i] = zero + (float)i;
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 16
    for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 1; i < CHAINS; ++i) sums[0] += sums[i];
  return sums[0][0];
}

void scale(Vec* data, long count, float factor) {
  for (long i = 0; i < count / LANES; ++i) data[i] *= factor;
}
"""


def cores() -> int:
    return len(os.sched_getaffinity(0))


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.machine()


def resident_bytes(field: str) -> int:
    """Of this process: now for "VmRSS", and at its peak for "VmHWM"."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


@functools.cache
def _loops(isa: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/loops.so"
        sizes = [f"-DLANES={LANES[isa]}", f"-DCHAINS={CHAINS}"]
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, *sizes, "-xc", "-", "-o", library], input=SOURCE, text=True, check=True)
        return ctypes.CDLL(library)


def _least_seconds(job: Callable[[int], object], threads: int) -> float:
    allowed = sorted(os.sched_getaffinity(0))

    def on_own_core(thread: int) -> None:
        os.sched_setaffinity(0, {allowed[thread]})
        job(thread)

    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIALS):
            start = time.perf_counter()
            list(pool.map(on_own_core, range(threads)))
            times.append(time.perf_counter() - start)
    return min(times)


def peak_flops(isa: str, threads: int) -> float:
    steps, loop = 1 << 24, _loops(isa).multiply_add
    seconds = _least_seconds(lambda _: loop(ctypes.c_long(steps), ctypes.c_float(0.5)), threads)
    return 2 * LANES[isa] * CHAINS * steps * threads / seconds


def peak_bytes_per_second(isa: str, threads: int) -> float:
    """Read and written together."""
    arrays, loop = np.ones((threads, BEYOND_CACHES), np.float32), _loops(isa).scale

    def job(thread: int) -> None:
        loop(ctypes.c_void_p(arrays[thread].ctypes.data), ctypes.c_long(BEYOND_CACHES), ctypes.c_float(1))

    return 2 * arrays.nbytes / _least_seconds(job, threads)
