"""Data sets from a function, a CSV file, a cache folder or other data sets."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate, product
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from nbla.data.cache import Cache
from nbla.data.file_loaders import FileReader, is_loadable, load, load_image
from nbla.data.source import DataSource, Folder, Rng, Sample, checked_size, read_at
from nbla.formats import FormatError, reading
from nbla.formats.numbers import fits_float32
from nbla.formats.table import Table, decode_table, is_comment, read_table

_CHANNELS = {1: "grey", 2: "grey with transparency", 3: "colour", 4: "colour with transparency"}


class SimpleDataSource(DataSource):
    """The samples ``load_func(0)`` to ``load_func(num_examples - 1)``, with variables x0, x1 and so on."""

    def __init__(
        self, load_func: Callable[[int], Sample], num_examples: int, shuffle: bool = False, rng: Rng = None
    ) -> None:
        super().__init__(shuffle, rng)
        if num_examples < 0:
            raise ValueError(f"num_examples must not be negative, got {num_examples}")
        self._load_func = load_func
        self._size = int(num_examples)
        first = load_func(0) if self._size else ()
        if not hasattr(first, "__len__"):
            raise TypeError(f"load_func must return a tuple, such as (x,), got {type(first).__name__}")
        self._variables = [f"x{index}" for index in range(len(first))]
        self._draw_order()

    def _get_data(self, position: int) -> Sample:
        return self._load_func(self._order[position])

    def apply_order(self) -> None:
        self._draw_order()


class _Reshuffled(DataSource):
    def reset(self) -> None:
        self._draw_order()
        super().reset()


class ConcatDataSource(_Reshuffled):
    """Several data sets with the same number of variables, one after another."""

    def __init__(self, data_source_list: Sequence[DataSource], shuffle: bool = True, rng: Rng = None) -> None:
        super().__init__(shuffle, rng)
        self._data_sources = list(data_source_list)
        self._starts = [0, *accumulate(checked_size(part, may_be_empty=True) for part in self._data_sources)]
        # An empty source may not know its variables.
        names = [part.variables for part in self._data_sources if part.size] or [()]
        if not self._data_sources or len(set(map(len, names))) != 1:
            raise ValueError(f"expected one or more data sets with equally many variables, got {names}")
        self._variables = names[0]
        self._size = self._starts[-1]
        self.reset()

    def _get_data(self, position: int) -> Sample:
        index = int(self._order[position])
        part = bisect_right(self._starts, index) - 1
        return read_at(self._data_sources[part], index - self._starts[part])


class CacheDataSource(DataSource):
    """The samples in a cache folder. ``normalize`` scales uint8 and uint16 to float32 in [0, 1]."""

    def __init__(
        self, cachedir: Folder, shuffle: bool = False, rng: Rng = None, normalize: bool = False
    ) -> None:
        super().__init__(shuffle, rng)
        self._cache = Cache(FileReader(os.fspath(cachedir).rstrip("/") + "/"))
        self._normalize = normalize
        self._variables = self._cache.variables
        self._size = self._cache.size
        self.reset()

    def _get_data(self, position: int) -> Sample:
        sample = self._cache.sample(self._order[position])
        return tuple(map(_normalized, sample)) if self._normalize else sample

    def reset(self) -> None:
        runs = self._cache.runs()
        if self._shuffle:
            runs = [self._rng.permutation(runs[file]) for file in self._rng.permutation(len(runs))]
        self._order = np.concatenate(runs)
        super().reset()

    def _shuffled_positions(self, rng: np.random.RandomState) -> NDArray[Any]:
        return self._cache.shuffled_positions(self._order, rng)


def _normalized(value: Any) -> Any:
    if value.dtype.kind != "u" or value.dtype.itemsize > 2:
        return value
    return value.astype(np.float32) * np.float32(1 / np.iinfo(value.dtype).max)


class CsvDataSource(_Reshuffled):
    """A CSV file whose header names the variables, and whose cells are numbers or names of files.

    ``x:label`` is the variable x; ``x__0``, ``x__1``... together are the vector x; ``#note`` is not read.
    ``normalize`` scales images to [0, 1].
    """

    def __init__(
        self,
        filename: str | os.PathLike[str],
        shuffle: bool = False,
        rng: Rng = None,
        normalize: bool = False,
    ) -> None:
        super().__init__(shuffle, rng)
        self._filename = filename
        self._filereader = FileReader(filename)
        self._normalize = normalize
        with self._filereader.open() as file, reading(file) as stream:
            text, self._encoding = decode_table(stream.read())
            self.table = read_table(text, is_loadable)
            """The header and the rows as text, in the order of the file."""
            self._groups = _group_columns(self.table)
            self._numbers = [self._parse(columns) for columns in self._groups.values()]
        self._variables = tuple(self._groups)
        self._size = len(self.table.rows)
        self._loads_in_parallel = any(numbers is None for numbers in self._numbers)
        self._wide_variables = {
            name
            for name, numbers in zip(self._variables, self._numbers, strict=True)
            if numbers is not None and not fits_float32(numbers)
        }
        self._first_images: dict[int, tuple[str, int]] = {}
        self.reset()

    def _parse(self, columns: list[int]) -> NDArray[Any] | None:
        """A variable's values for all rows, or None if they are in files."""
        if not is_loadable(self.table.rows[0][columns[0]]):
            return self.table.matrix(columns)
        for row, cells in enumerate(self.table.rows):
            for column in columns:
                if not is_loadable(cells[column]):
                    raise FormatError(
                        f"{self.table.place(row, column)}: expected the name of an image, sound, .csv or "
                        f".npy file, got {cells[column][:80]!r}"
                    )
        return None

    @contextmanager
    def _open(self, row: int, column: int) -> Iterator[IO[bytes]]:
        """The file that a cell names. An error in finding or reading it gains the cell's place."""
        name = self.table.rows[row][column]
        try:
            with self._filereader.open(name) as stream:
                yield stream
        except (FormatError, FileNotFoundError, PermissionError, IsADirectoryError) as error:
            message = f"'{self._filereader.uri}', {self.table.place(row, column)}: {error}"
            if isinstance(error, FileNotFoundError) and not name.isascii():
                message += f"; the table was read as {self._encoding}"
                if not self._encoding.startswith("utf"):
                    message += ", so if the name looks wrong, save it as UTF-8"
            raise type(error)(message) from None

    def check_files(self) -> None:
        """Raise unless every file that the table names can be opened."""
        for columns, numbers in zip(self._groups.values(), self._numbers, strict=True):
            if numbers is None:
                for row, column in product(range(self._size), columns):
                    with self._open(row, column):
                        pass

    def _load(self, row: int, column: int) -> NDArray[Any]:
        name = self.table.rows[row][column]
        loader = load(os.path.splitext(name)[1])
        with self._open(row, column) as stream:
            values = loader(stream, normalize=self._normalize)
            if loader is load_image:
                self._check_channels(column, name, len(values))
            return values

    def _check_channels(self, column: int, name: str, channels: int) -> None:
        """The images of a column have the same channels."""
        first_name, expected = self._first_images.setdefault(column, (name, channels))
        if channels != expected:
            raise FormatError(
                f"'{name}' is {_CHANNELS[channels]}, but '{first_name}' is {_CHANNELS[expected]}; "
                "convert the images to one kind, as nbla create_image_classification_dataset does"
            )

    def _get_data(self, position: int) -> Sample:
        row = self._order[position]
        if "_rows" in vars(self) and (row >= len(self.table.rows) or self._rows[row] != self._unedited[row]):
            return self._edited_sample(self._rows[row])
        sample: list[Any] = []
        for columns, numbers in zip(self._groups.values(), self._numbers, strict=True):
            if numbers is not None:
                sample.append(numbers[row].tolist())
            elif _split_name(self.table.header[columns[0]])[1] is None:
                sample.append(self._load(row, columns[0]))
            else:
                sample.append([self._load(row, column) for column in columns])
        return sample

    # nnabla's own attributes for the table. Programs read them, and subclasses add columns through them.

    @cached_property
    def _data_columns(self) -> list[int]:
        return sorted(column for columns in self._groups.values() for column in columns)

    @cached_property
    def _columns(self) -> list[tuple[str, str | None, str | None]]:
        """The variable, the index and the label of each cell of `_rows`."""
        columns = []
        for heading in (self.table.header[column] for column in self._data_columns):
            name, index = _split_name(heading)
            columns.append((name, None if index is None else str(index), heading.partition(":")[2] or None))
        return columns

    @cached_property
    def _variables_dict(self) -> dict[str, Any]:
        """The label of each variable, or a list of them for a vector."""
        variables: dict[str, Any] = {}
        for name, index, label in self._columns:
            if index is None:
                variables[name] = {"label": label, "value": None}
            else:
                variables.setdefault(name, []).append({"label": label, "value": None})
        return variables

    @cached_property
    def _unedited(self) -> list[list[str]]:
        rows = self.table.rows
        columns = (
            [row[column] for row in rows]
            if is_loadable(rows[0][column])
            else self.table.plain_numbers(column)
            for column in self._data_columns
        )
        return [list(row) for row in zip(*columns, strict=True)]

    @cached_property
    def _rows(self) -> list[list[str]]:
        """The cells without the comments. Changes to them reach the samples."""
        return [list(row) for row in self._unedited]

    def _edited_sample(self, cells: list[str]) -> Sample:
        if len(cells) != len(self._columns):
            raise ValueError(f"a row of _rows has {len(cells)} cells, but _columns has {len(self._columns)}")
        variables: dict[str, list[Any]] = {name: [] for name, _, _ in self._columns}
        whole = {}
        pairs = sorted(
            zip(self._columns, map(str, cells), strict=True), key=lambda pair: int(pair[0][1] or 0)
        )
        for (name, index, _), cell in pairs:
            if not is_loadable(cell):
                variables[name].append(float(cell))
                continue
            with self._filereader.open(cell) as stream:
                values = load(os.path.splitext(cell)[1])(stream, normalize=self._normalize)
            if index is None:
                whole[name] = values
            else:
                variables[name].append(values)
        return list((variables | whole).values())


def _split_name(heading: str) -> tuple[str, int | None]:
    """The variable and the index in a heading such as ``x__3:label``."""
    name = heading.partition(":")[0].strip()
    element = re.fullmatch(r"(.*)__(\d{1,9})", name)
    return (element[1], int(element[2])) if element else (name, None)


def _group_columns(table: Table) -> dict[str, list[int]]:
    """The columns of each variable, in the order of their indices."""
    groups: dict[str, dict[int | None, int]] = {}
    for column, heading in enumerate(table.header):
        if is_comment(heading) or not (heading or any(row[column] for row in table.rows)):
            continue
        name, index = _split_name(heading)
        group = groups.setdefault(name, {})
        if group and (index is None or index in group or None in group):
            other = group.get(index, next(iter(group.values())))
            raise FormatError(f"columns {other + 1} and {column + 1} of the header are both named '{name}'")
        group[index] = column
    if not groups:
        raise FormatError("every name in the header starts with #, so there is no variable")
    return {
        name: [group[index] for index in sorted(group, key=lambda index: index or 0)]
        for name, group in groups.items()
    }
