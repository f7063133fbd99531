"""The data iterator's own cost for each batch, and the time to open a CSV file.

    python benchmarks/data_iterator.py [--peer-python PYTHON]

PYTHON is an interpreter that has nnabla 1.39. The exit status is 1 if a batch costs more than it does
there, or if a file ten times as long takes more than fifteen times as long to open.
"""

import argparse
import logging
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

import nnabla
from nnabla.utils.data_iterator import data_iterator_csv_dataset, data_iterator_simple

sys.path.insert(0, str(Path(__file__).parent / "speed"))
from workers import call_in_own_process

SAMPLES = 2048
BATCHES = 100
CSV_ROWS = (2_000, 20_000)
GREATEST_GROWTH = 15


def seconds_per_batch(batch_size: int, use_thread: bool, with_memory_cache: bool) -> float:
    """With samples that cost nothing to load."""
    sample = np.zeros((1, 8, 8), np.float32), np.zeros(1, np.int32)
    with data_iterator_simple(
        lambda index: sample, SAMPLES, batch_size, True, None, use_thread, with_memory_cache
    ) as iterator:
        return min(timeit.repeat(iterator.next, number=BATCHES, repeat=7)) / BATCHES


def seconds_to_open(rows: int) -> float:
    """Up to the first batch, with the default caches."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "table.csv"))
        header = ",".join([*(f"x__{index}" for index in range(7)), "y"])
        np.savetxt(path, np.random.RandomState(0).rand(rows, 8), "%.5f", ",", header=header, comments="")

        def first_batch() -> None:
            with data_iterator_csv_dataset(path, 64) as iterator:
                iterator.next()

        return min(timeit.repeat(first_batch, number=1, repeat=3))


def measure() -> dict[str, dict[str, float]]:
    nnabla.logger.setLevel(logging.ERROR)
    batches = {
        f"batch of {size}, {name}": seconds_per_batch(size, *options)
        for size in (8, 128)
        for name, options in {
            "no thread": (False, False),
            "prefetched": (True, False),
            "prefetched from memory": (True, True),
        }.items()
    }
    return {"batches": batches, "files": {f"open {rows:,} rows": seconds_to_open(rows) for rows in CSV_ROWS}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer-python", help="an interpreter that has nnabla 1.39")
    arguments = parser.parse_args()
    ours = measure()
    peer = arguments.peer_python and call_in_own_process(arguments.peer_python, "data_iterator", "measure")

    print(f"{'milliseconds':40}{'nbla':>10}{'1.39' if peer else '':>10}")
    for group, times in ours.items():
        for name, seconds in times.items():
            print(f"{name:40}{1e3 * seconds:10.3f}" + (f"{1e3 * peer[group][name]:10.3f}" if peer else ""))
    short, long = ours["files"].values()
    print(f"ten times the rows take {long / short:.1f} times as long")
    slower = peer and any(seconds > peer["batches"][name] for name, seconds in ours["batches"].items())
    return int(bool(slower) or long / short > GREATEST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
