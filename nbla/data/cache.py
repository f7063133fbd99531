"""Folders of decoded samples.

Each file holds a run of samples, as one array per variable: ``.npy`` records one after another, or the
data sets of an ``.h5``. ``cache_info.csv`` names the variables of the former; ``cache_index.csv`` lists
each file with its number of samples, and is written last.
"""

from __future__ import annotations

import csv
import io
import ntpath
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nbla.data.file_loaders import FileReader
from nbla.formats import FormatError, atomic_write

INDEX, INFO = "cache_index.csv", "cache_info.csv"
ORIGINAL = "original.csv"
"""The table that a cache was made from."""
ORDER = "order.csv"
"""Each position in such a cache, and the row of `ORIGINAL` that is stored there."""
SUFFIXES = (".npy", ".h5")
Arrays = list[NDArray[Any]]


def _write_list(path: str, rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    with atomic_write(path) as stream:
        stream.write(text.getvalue().encode())


def write_order(folder: str, rows: Iterable[int]) -> None:
    _write_list(os.path.join(folder, ORDER), enumerate(rows))


def _write_arrays(stream: IO[bytes], suffix: str, variables: Sequence[str], arrays: Arrays) -> None:
    if suffix == ".npy":
        for array in arrays:
            np.save(stream, array, allow_pickle=False)
        return
    from nbla.formats.h5 import new_file

    with new_file(stream, track_order=True) as file:
        for name, array in zip(variables, arrays, strict=True):
            file[name] = array


def write_cache(
    folder: str, prefix: str, suffix: str, variables: Sequence[str], runs: Iterable[Arrays], durable: bool
) -> None:
    """Write a file for each run. Unless ``durable``, do not wait for the disk."""
    if suffix not in SUFFIXES:
        raise ValueError(f"the setting cache_file_format must be .npy or .h5, got {suffix!r}")
    os.makedirs(folder, exist_ok=True)
    _write_list(os.path.join(folder, INFO), ([name] for name in variables))
    with suppress(FileNotFoundError):
        os.remove(os.path.join(folder, INDEX))  # A mixture of old and new files must not pass for a cache.
    files, start = [], 0
    for arrays in runs:
        count = len(arrays[0])
        name = f"{prefix}_{start:08d}_{start + count - 1:08d}{suffix}"
        path = os.path.join(folder, name)
        with atomic_write(path) if durable else open(path, "w+b") as stream:
            _write_arrays(stream, suffix, variables, arrays)
        files.append((name, count))
        start += count
    _write_list(os.path.join(folder, INDEX), files)
    if suffix == ".h5":
        # It has marked the folder as unfinished. nnabla would take it to mean that the files are .npy.
        os.remove(os.path.join(folder, INFO))


class Cache:
    """Reads a folder's samples by their position."""

    def __init__(self, reader: FileReader) -> None:
        self._reader = reader
        info, index = self._read_list(INFO), self._read_list(INDEX)
        self.variables = tuple(row[0] for row in info or [])
        if index is None and info is not None:
            raise self._damaged(INDEX, "it is missing, so the cache was never finished")
        if index is None:  # The oldest caches are a folder of .h5 files and nothing else.
            self._names = [name for name in reader.listdir() if name.endswith(".h5")]
            self._counts = [len(self._read(name)[0]) for name in self._names]
        else:
            for row in index:
                if len(row) != 2 or not row[1].strip().isdecimal():
                    raise self._damaged(INDEX, f"expected a file name and a count, got {','.join(row)!r}")
            self._names = [ntpath.basename(name) for name, _ in index]
            self._counts = [int(count) for _, count in index]
        if not sum(self._counts):
            raise FormatError(f"'{reader.uri}' holds no cache: no samples are listed in {INDEX}")
        self._starts = np.cumsum([0, *self._counts])
        self.size = int(self._starts[-1])
        self._open: tuple[int, int, Arrays] = (0, 0, [])
        self.sample(0)

    def _damaged(self, name: str, cause: object) -> FormatError:
        return FormatError(f"cannot load '{self._reader.locate(name)}': {cause}")

    def _read_list(self, name: str) -> list[list[str]] | None:
        try:
            with self._reader.open(name, textmode=True) as stream:
                return [row for row in csv.reader(stream) if row]
        except FileNotFoundError:
            return None
        except (UnicodeDecodeError, csv.Error) as error:
            raise self._damaged(name, error) from None

    def _read(self, name: str) -> Arrays:
        with self._reader.open(name) as stream:
            try:
                if name.endswith(".h5"):
                    return self._read_h5(stream)
                if not self.variables:
                    raise ValueError(f"{INFO}, which names its variables, is missing or empty")
                return [np.lib.format.read_array(stream, allow_pickle=False) for _ in self.variables]
            except (ValueError, KeyError, TypeError, OSError, EOFError, MemoryError) as error:
                raise self._damaged(name, error) from None

    def _read_h5(self, stream: IO[bytes]) -> Arrays:
        import h5py

        with h5py.File(stream, "r") as file:
            self.variables = self.variables or tuple(file)
            if not self.variables:
                raise ValueError("it holds no arrays")
            for name in self.variables:
                link = file.get(name, getlink=True)
                if not isinstance(link, h5py.HardLink) or not isinstance(file[name], h5py.Dataset):
                    raise ValueError(f"it has no array '{name}'")
                if file[name].external or file[name].is_virtual:
                    raise ValueError(f"the array '{name}' refers to another file")
            return [file[name][:] for name in self.variables]

    def sample(self, position: int) -> tuple[Any, ...]:
        start, end, arrays = self._open
        if not start <= position < end:
            file = int(np.searchsorted(self._starts, position, side="right")) - 1
            name, count = self._names[file], self._counts[file]
            arrays = self._read(name)
            if any(array.shape[:1] != (count,) for array in arrays):
                shapes = [array.shape for array in arrays]
                raise self._damaged(name, f"{INDEX} promises {count} samples, but the arrays are {shapes}")
            start = int(self._starts[file])
            self._open = start, start + count, arrays  # One assignment, since slices share it across threads.
        return tuple([array[position - start] for array in arrays])

    def runs(self) -> Arrays:
        """The positions in each file. A shuffle keeps them together, so that a file is read only once."""
        return np.split(np.arange(self.size), self._starts[1:-1])

    def shuffled_positions(self, order: NDArray[Any], rng: np.random.RandomState) -> NDArray[Any]:
        """A permutation of the positions in ``order`` that keeps the samples of each file together."""
        files = np.searchsorted(self._starts, order, side="right") - 1
        return np.lexsort((rng.permutation(len(order)), rng.permutation(len(self._names))[files]))
