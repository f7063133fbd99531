"""The base class of data sets, and the sources that wrap another: caches and slices.

The moments at which these draw from their generators are nnabla's, so that a seed gives the same batches.

These settings are in the section ``[DATA_ITERATOR]`` of ``./nnabla.conf`` or ``~/.nnabla``, or of
``nnabla.config.nnabla_config``:

- ``data_source_buffer_max_size``: bytes that a memory cache may hold; by default 1073741824.
- ``data_source_file_cache_size``: samples in each file; by default 100.
- ``data_source_file_cache_location``: where temporary caches go; by default the system's.
- ``data_source_file_cache_num_of_threads``: the most threads that decode a CSV's files into a cache; by
  default 10.
- ``cache_file_format``: ``.npy``, the default, or ``.h5``.

In a file cache, arrays keep their type, and plain numbers become float32 only if that holds them exactly. As
in nnabla, the first two epochs behind a memory cache have the same order.
"""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nbla.base.config import data_setting, nnabla_config, show_progress
from nbla.data.cache import Arrays, Cache, write_cache
from nbla.data.file_loaders import FileReader
from nbla.formats.numbers import fits_float32

if TYPE_CHECKING:
    from typing_extensions import Self

Sample = Sequence[Any]
"""One value for each variable."""
Rng = np.random.RandomState | None
Folder = str | os.PathLike[str]


class DataSource:
    """A data set. A subclass sets ``_size`` and ``_variables``, and defines ``_get_data(position)``.

    One that shuffles does so in `reset`, which an iterator calls before each epoch.
    """

    _loads_in_parallel = False
    """Whether several threads may call ``_get_data`` at once, and gain by it."""
    _wide_variables: Collection[str] = ()
    """Those of which some sample is known to hold a number that float32 would round."""
    _readers: _Readers | None = None
    """Set once a slice reads from this source."""

    def __init__(self, shuffle: bool = False, rng: Rng = None) -> None:
        self._shuffle = shuffle
        self._rng = np.random.RandomState(313) if rng is None else rng
        self._variables: Sequence[str] = ()
        self._size = 0
        self._position = 0
        self._generation = -1
        self._order: Any = None

    def _get_data(self, position: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define _get_data(self, position)")

    @property
    def variables(self) -> Sequence[str]:
        """The names of a sample's values."""
        return self._variables

    @property
    def size(self) -> int:
        """The number of samples."""
        return self._size

    @property
    def position(self) -> int:
        """How many samples of this epoch have been read."""
        return self._position

    @property
    def shuffle(self) -> bool:
        """Whether each epoch has an order of its own."""
        return self._shuffle

    @shuffle.setter
    def shuffle(self, shuffle: bool) -> None:
        self._shuffle = shuffle

    @property
    def order(self) -> Any:
        """The indices of the samples in this epoch's order, if the source keeps them."""
        return self._order

    @order.setter
    def order(self, order: Any) -> None:
        self._order = order

    def next(self) -> Sample:
        """The sample at `position`, which then moves on."""
        sample = self._get_data(self._position)
        self._position += 1
        return sample

    def __next__(self) -> Sample:
        return self.next()

    def reset(self) -> None:
        """Begin an epoch."""
        self._position = 0

    def apply_order(self) -> None:
        """Called after the `reset` that begins each epoch but the first."""

    def close(self) -> None:
        """Release what the source holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _draw_order(self) -> None:
        self._order = self._rng.permutation(self._size) if self._shuffle else np.arange(self._size)

    def _shuffled_positions(self, rng: np.random.RandomState) -> NDArray[Any]:
        """A random order in which this epoch's positions are quick to read."""
        return rng.permutation(self._size)


def checked_size(source: DataSource, may_be_empty: bool = False) -> int:
    """The size of a source. Raises if it does not name its variables, or is empty and may not be."""
    if not hasattr(source, "size") or not hasattr(source, "variables"):
        raise TypeError(f"expected a DataSource whose __init__ has run, got {type(source).__name__}")
    if source.size == 0 and may_be_empty:
        return 0
    if source.size < 1:
        raise ValueError(f"the data set is empty: the size of {type(source).__name__} is {source.size}")
    if not source.variables:
        raise ValueError(f"{type(source).__name__} must name its values, as in self._variables = ('x', 'y')")
    return int(source.size)


def read_at(source: DataSource, position: int) -> Sample:
    """Some sources look at their own position rather than at the one that they are given."""
    source._position = position
    return source._get_data(position)


def stack(samples: Sequence[Sample], variables: Sequence[str]) -> tuple[NDArray[Any], ...]:
    """One array for each variable, whose first axis runs over the samples."""
    arrays = []
    for index, name in enumerate(variables):
        try:
            values = [sample[index] for sample in samples]
        except (IndexError, TypeError, KeyError):
            raise ValueError(
                f"each sample must be a tuple with a value for each of {tuple(variables)}, "
                f"but one has none for '{name}'"
            ) from None
        try:
            arrays.append(np.array(values))
        except ValueError:
            shapes = list(dict.fromkeys(np.shape(value) for value in values))
            raise ValueError(f"the samples of '{name}' must have one shape, got {shapes[:4]}") from None
    return tuple(arrays)


class _Wrapper(DataSource):
    def __init__(self, data_source: DataSource, shuffle: bool, rng: Rng) -> None:
        super().__init__(shuffle, rng)
        self._size = checked_size(data_source)
        self._variables = data_source.variables
        self._data_source = data_source


class DataSourceWithMemoryCache(_Wrapper):
    """Loads each sample once and keeps it, if all fit into the setting ``data_source_buffer_max_size``.

    As in nnabla, the first two epochs have the order that ``data_source`` has now.
    """

    def __init__(self, data_source: DataSource, shuffle: bool = False, rng: Rng = None) -> None:
        super().__init__(data_source, shuffle, rng)
        sample_bytes = sum(getattr(value, "nbytes", 8) for value in _leaves(read_at(data_source, 0)))
        self._on_memory = sample_bytes * self._size < data_setting("data_source_buffer_max_size", 0)
        self._samples: list[Sample | None] = [None] * self._size if self._on_memory else []
        self._order = np.arange(self._size)
        self._used = False
        self._epochs = 0

    def _load(self, index: int) -> Sample:
        sample = self._samples[index] = read_at(self._data_source, index)
        return sample

    def _get_data(self, position: int) -> Sample:
        if not self._on_memory:
            return read_at(self._data_source, position)
        self._used = True
        index = self._order[position]
        sample = self._samples[index]
        return self._load(int(index)) if sample is None else sample

    def reset(self) -> None:
        if not self._on_memory:
            self._data_source.reset()
        elif self._used or self._position:
            self._used = False
            self._epochs += 1
            if self._epochs > 1:
                self._draw_order()
            # A reset may reorder the source, so it waits until nothing more is to be read from there.
            if self._position >= self._size:
                for index, sample in enumerate(self._samples):
                    if sample is None:
                        self._load(index)
                self._data_source.reset()
        super().reset()

    def apply_order(self) -> None:
        if not self._on_memory:
            self._data_source.apply_order()

    def _shuffled_positions(self, rng: np.random.RandomState) -> NDArray[Any]:
        return (
            super()._shuffled_positions(rng)
            if self._on_memory
            else self._data_source._shuffled_positions(rng)
        )

    def close(self) -> None:
        self._data_source.close()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


class DataSourceWithFileCacheError(ValueError):
    """The samples cannot be written to a cache."""


def _storable(samples: Sequence[Sample], source: DataSource) -> Arrays:
    """Arrays keep their type. Plain numbers become float32, as in nnabla, unless that alters one."""
    variables = source.variables
    arrays = list(stack(samples, variables))
    for index, array in enumerate(arrays):
        if array.dtype.hasobject:
            raise DataSourceWithFileCacheError(
                f"'{variables[index]}' holds Python objects, but a file cache holds only arrays; "
                "pass with_file_cache=False"
            )
        is_plain = not isinstance(samples[0][index], np.ndarray) and array.dtype.kind in "biuf"
        if is_plain and variables[index] not in source._wide_variables and fits_float32(array):
            arrays[index] = array.astype(np.float32)
    return arrays


def write_source(source: DataSource, folder: str, prefix: str, durable: bool = True) -> None:
    """Write all samples, in their present order, as a cache."""
    from tqdm import tqdm

    size, length = source.size, data_setting("data_source_file_cache_size", 1)
    threads = min(data_setting("data_source_file_cache_num_of_threads", 1), os.cpu_count() or 1)

    def runs() -> Iterator[Arrays]:
        bar = tqdm(
            total=size, desc="Caching", delay=1, leave=False, disable=None if show_progress() else True
        )
        with bar, ThreadPoolExecutor(threads) as pool:
            for start in range(0, size, length):
                positions = range(start, min(start + length, size))
                if source._loads_in_parallel:
                    samples = list(pool.map(source._get_data, positions))
                else:
                    samples = [read_at(source, position) for position in positions]
                yield _storable(samples, source)
                bar.update(len(positions))

    suffix = nnabla_config.get("DATA_ITERATOR", "cache_file_format")
    write_cache(folder, prefix, suffix, source.variables, runs(), durable)


class DataSourceWithFileCache(_Wrapper):
    """Loads all samples at once into ``cache_dir``, or into a temporary folder that `close` removes."""

    def __init__(
        self,
        data_source: DataSource,
        cache_dir: Folder | None = None,
        cache_file_name_prefix: str = "cache",
        shuffle: bool = False,
        rng: Rng = None,
    ) -> None:
        super().__init__(data_source, shuffle, rng)
        self._temporary = None
        if cache_dir is None:
            location = nnabla_config.get("DATA_ITERATOR", "data_source_file_cache_location")
            self._temporary = tempfile.TemporaryDirectory(prefix="nbla-cache-", dir=location or None)
            cache_dir = self._temporary.name
        self._cache_dir = os.fspath(cache_dir)
        write_source(data_source, self._cache_dir, cache_file_name_prefix, durable=self._temporary is None)
        self._cache = Cache(FileReader(self._cache_dir))
        self._runs = self._cache.runs()
        self._files = np.arange(len(self._runs))
        self._order = np.arange(self._size)

    def _get_data(self, position: int) -> Sample:
        return self._cache.sample(self._order[position])

    def reset(self) -> None:
        if self._shuffle:
            self._files = self._rng.permutation(self._files)
            self._runs = [self._rng.permutation(run) for run in self._runs]
            self._order = np.concatenate([self._runs[file] for file in self._files])
        self._data_source.reset()
        super().reset()

    def _shuffled_positions(self, rng: np.random.RandomState) -> NDArray[Any]:
        return self._cache.shuffled_positions(self._order, rng)

    def close(self) -> None:
        if self._temporary is not None:
            self._temporary.cleanup()
        self._data_source.close()


class _Readers:
    """What the slices of one source share: their number, and a lock for the source."""

    def __init__(self) -> None:
        self.count = 0
        self._locks: dict[int, threading.Lock] = {}

    def lock(self) -> threading.Lock:
        # The child of a fork needs its own, since the thread that held the parent's is gone.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def __reduce__(self) -> tuple[type[_Readers], tuple[()]]:
        return _Readers, ()  # A copy of a source has no readers yet.


class SlicedDataSource(_Wrapper):
    """The positions from ``slice_start`` up to ``slice_end`` of a source.

    It leaves the source in its present order, keeps its samples and shuffles them itself. So slices never
    overlap, at whatever pace they are read.
    """

    _is_shard = False
    """Whether this is one of the equal parts of which each process of a job takes one."""

    def __init__(
        self,
        data_source: DataSource,
        shuffle: bool = False,
        rng: Rng = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
    ) -> None:
        super().__init__(data_source, shuffle, rng)
        start, end = int(slice_start or 0), self._size if slice_end is None else int(slice_end)
        if not 0 <= start <= end <= self._size:
            raise ValueError(
                f"a slice of {self._size} samples needs 0 <= slice_start <= slice_end <= {self._size}, "
                f"got {start} and {end}"
            )
        self._slice_start, self._slice_end, self._size = start, end, end - start
        self._source_positions = np.arange(start, end)
        self._epoch_is_due = False
        self._siblings = data_source._readers = data_source._readers or _Readers()
        with self._siblings.lock():
            self._siblings.count += 1
            if rng is None:
                self._rng = np.random.RandomState([313, self._siblings.count])

    def _get_data(self, position: int) -> Sample:
        with self._siblings.lock():
            self._begin_due_epoch()
            return read_at(self._data_source, int(self._source_positions[position]))

    def reset(self) -> None:
        with self._siblings.lock():
            self._begin_due_epoch()
            if self._position:
                self._epoch_is_due = True  # It waits for a read: a slice of the last epoch may yet be made.
            else:
                self._reorder()
        super().reset()

    def _drives_source(self) -> bool:
        """A source's only slice resets it for each epoch, unless that would mix a range with the rest.

        The shards of a job's processes then share out the samples anew.
        """
        return self._siblings.count == 1 and (self._is_shard or not self._data_source.shuffle)

    def _begin_due_epoch(self) -> None:
        if self._epoch_is_due:
            self._epoch_is_due = False
            self._data_source._position = 1  # A cache counts only epochs that were read, not skipped.
            self._reorder()
            if self._drives_source():
                self._data_source.apply_order()

    def _reorder(self) -> None:
        if self._drives_source():
            self._data_source.reset()
        elif self._data_source.shuffle:
            positions = self._data_source._shuffled_positions(self._rng)
            self._source_positions = positions[
                (positions >= self._slice_start) & (positions < self._slice_end)
            ]
