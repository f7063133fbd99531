"""Batches from a data set."""

from __future__ import annotations

import os
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbla._core import is_number
from nbla.data.datasets import CacheDataSource, ConcatDataSource, CsvDataSource, SimpleDataSource
from nbla.data.prefetch import Prefetcher
from nbla.data.source import (
    DataSource,
    DataSourceWithFileCache,
    DataSourceWithMemoryCache,
    Folder,
    Rng,
    Sample,
    SlicedDataSource,
    checked_size,
    stack,
)

if TYPE_CHECKING:
    from typing_extensions import Self

Batch = tuple[NDArray[Any], ...]
Callback = Callable[[int], object]
Callbacks = Sequence[Callback]


class _Step(NamedTuple):
    batch: Batch
    epochs_ended: int
    position: int


class _Batcher:
    """Walks through a source. It holds no reference to its iterator, so that a dropped one is freed."""

    def __init__(self, source: DataSource, batch_size: int, stop_exhausted: bool) -> None:
        self.source = source
        self.batch_size = batch_size
        self.stop_exhausted = stop_exhausted
        self.restart()

    def restart(self) -> None:
        # These outlast an error in the source, so that trying again loses no sample.
        self.samples: list[Sample] = []
        self.epochs_ended = 0
        self.source.reset()

    def step(self, load: bool = True) -> _Step | None:
        """Advance by one batch, or return None if no whole one is left."""
        source, samples, size = self.source, self.samples, self.source.size
        missing = self.batch_size - len(samples)
        if self.stop_exhausted and source.position + missing > size:
            return None
        if not size:  # Refused only here, since programs make iterators that they never use.
            checked_size(source)
        while missing:
            count = max(1, min(missing, size - source.position))
            if load:
                self.read(count)
            else:
                source._position += count
            missing -= count
            if source.position >= size and not self.stop_exhausted:
                source.reset()
                source.apply_order()
                self.epochs_ended += 1
        batch = stack(samples, source.variables) if load else ()
        step = _Step(batch, self.epochs_ended, source.position)
        self.samples, self.epochs_ended = [], 0
        return step

    def read(self, count: int) -> None:
        append, read = self.samples.append, self.source.next
        try:
            for _ in range(count):
                append(read())
        except StopIteration as error:  # It would end the caller's loop as if the data had.
            raise RuntimeError("the data source raised StopIteration") from error


def _layers(source: Any) -> Iterator[Any]:
    """A source, and those that it wraps."""
    while source is not None:
        yield source
        source = getattr(source, "_data_source", None)


def _order_checksum(source: DataSource) -> int:
    checksum = 0
    for layer in _layers(source):
        if isinstance(order := getattr(layer, "_order", None), np.ndarray) and order.dtype.kind == "i":
            checksum = zlib.crc32(order.astype("<i8").tobytes(), checksum)
    return checksum


class DataIterator:
    """Gives tuples with one array for each variable, epoch after epoch. A batch may span two epochs.

    If loading raises, a later ``next`` tries the same sample again. An endless iterator over no samples can
    be made, but its ``next`` raises ``ValueError``. Epoch callbacks run in the caller's thread. An iterator
    needs no ``close``.

    Args:
        rng: Unused: the source shuffles.
        use_thread: Load the next batch in the background. What that raises, `next` raises.
        epoch_begin_callbacks: Called by `next` with the number of each epoch but the first.
        epoch_end_callbacks: Called by `next` with the number of each epoch that has ended.
        stop_exhausted: Raise StopIteration after the last whole batch of the first epoch.
    """

    def __init__(
        self,
        data_source: DataSource,
        batch_size: int,
        rng: Rng = None,
        use_thread: bool = True,
        epoch_begin_callbacks: Callbacks = (),
        epoch_end_callbacks: Callbacks = (),
        stop_exhausted: bool = False,
    ) -> None:
        if not is_number(batch_size) or not batch_size >= 1 or batch_size % 1:
            raise ValueError(f"batch_size must be a whole number of at least 1, got {batch_size!r}")
        self._size = checked_size(data_source, may_be_empty=True)
        self._data_source = data_source
        self._variables = data_source.variables
        self._batch_size = int(batch_size)
        self._rng = np.random.RandomState(313) if rng is None else rng  # Programs hand it on to `slice`.
        self._use_thread = use_thread
        self._begin_callbacks = list(epoch_begin_callbacks)
        self._end_callbacks = list(epoch_end_callbacks)
        self._batches = self._epoch = self._position = 0
        self._closed = self._has_slices = False
        self._is_slice = any(isinstance(layer, SlicedDataSource) for layer in _layers(data_source))
        self._lock = threading.RLock()
        self._batcher = _Batcher(data_source, self._batch_size, stop_exhausted)
        self._checksum = _order_checksum(data_source)
        self._prefetcher = Prefetcher(self._batcher.step)
        self._prefetch()

    @property
    def batch_size(self) -> int:
        """The number of samples in a batch."""
        return self._batch_size

    @property
    def size(self) -> int:
        """The number of samples in an epoch."""
        return self._data_source.size

    @property
    def variables(self) -> Sequence[str]:
        """The names of a batch's arrays."""
        return self._variables

    @property
    def epoch(self) -> int:
        """How many epochs have ended."""
        return self._epoch

    @property
    def position(self) -> int:
        """How many samples of this epoch `next` has returned."""
        return self._position

    def register_epoch_begin_callback(self, callback: Callback) -> None:
        """Add one to ``epoch_begin_callbacks``."""
        self._begin_callbacks.append(callback)

    def register_epoch_end_callback(self, callback: Callback) -> None:
        """Add one to ``epoch_end_callbacks``."""
        self._end_callbacks.append(callback)

    def _prefetch(self) -> None:
        given = self._batches * self._batch_size
        if self._is_slice and given <= self._size < given + self._batch_size:
            return  # It would reshuffle the source, of whose first epoch more slices may yet be made.
        if self._use_thread and not self._closed and not self._prefetcher.started:
            self._prefetcher.start()

    def _join_slices(self) -> None:
        """Once there are slices, read on as one of them, so that nobody reorders the source under another."""
        source = self._data_source
        if self._has_slices and self._batcher.source is source:
            self._batcher.source = SlicedDataSource(source, source.shuffle)
            if self._batches:
                self._batcher.source._position = source.position
            else:
                self._reset()  # A slice may have reordered the source since the first batch was prefetched.

    def _reset(self) -> None:
        """Start an epoch afresh. Programs call it to use an exhausted iterator again."""
        self._join_slices()
        self._prefetcher.close()
        self._batcher.restart()
        self._position = 0
        self._prefetcher = Prefetcher(self._batcher.step)
        self._prefetch()

    def next(self) -> Batch:
        """The next batch: a tuple with an array for each of `variables`."""
        with self._lock:
            return self._next()

    def _next(self) -> Batch:
        if self._closed:
            raise ValueError("the data iterator is closed")
        self._join_slices()
        step = self._prefetcher.take()
        if step is None:
            raise StopIteration
        self._batches += 1
        self._position = step.position
        for _ in range(step.epochs_ended):
            for callback in self._end_callbacks:
                callback(self._epoch)
            self._epoch += 1
            for callback in self._begin_callbacks:
                callback(self._epoch)
        self._prefetch()
        return step.batch

    def __next__(self) -> Batch:
        return self.next()

    def __iter__(self) -> Self:
        return self

    def get_state(self) -> dict[str, int]:
        """Where the iterator stands, as a few integers for a checkpoint."""
        return {
            "batches": self._batches,
            "batch_size": self._batch_size,
            "size": self._size,
            "order": self._checksum,
        }

    def _prefetched_batch(self) -> Batch:
        """The next batch, if it is loaded in the background. This waits for it."""
        step = self._prefetcher.peek()
        return () if step is None else step.batch

    def _replace_prefetched(self, arrays: Sequence[NDArray[Any] | None]) -> None:
        """Put other arrays into that batch. None keeps the one that was loaded."""
        step = self._prefetcher.peek()
        if step is not None and arrays:
            batch = tuple(own if new is None else new for own, new in zip(step.batch, arrays, strict=True))
            self._prefetcher.replace(step._replace(batch=batch))

    def _check_state(self, state: Mapping[str, int]) -> None:
        mine = self.get_state()
        if set(state) != set(mine):
            raise ValueError(f"an iterator's state has the keys {list(mine)}, got {list(state)}")
        for key in ("batch_size", "size"):
            if state[key] != mine[key]:
                raise ValueError(f"the state has {key} {state[key]}, but this iterator has {mine[key]}")
        if state["order"] != mine["order"]:
            raise ValueError("the state is of an iterator with another order; use the same shuffle and seed")
        if state["batches"] < self._batches:
            raise ValueError(
                f"the state is at batch {state['batches']}, but this iterator has already given "
                f"{self._batches}; make a new one"
            )
        end = self._position + (state["batches"] - self._batches) * self._batch_size
        if self._batcher.stop_exhausted and end > self._size:
            raise ValueError(f"the state is at batch {state['batches']}, past the end of the data")

    def set_state(self, state: Mapping[str, int]) -> None:
        """Skip forward to where `get_state` was called, on an iterator made the same way, seed included.

        The shuffles of the skipped epochs are repeated; their batches are not loaded, and no callback runs.

        The generator must serve for shuffling only: draws that a loader makes for augmentation are not
        repeated. Another size or batch size raises, and for the built-in sources so does another order.
        """
        self._check_state(state)
        self._join_slices()
        while self._batches < state["batches"]:
            step = self._prefetcher.take() if self._prefetcher.started else self._batcher.step(load=False)
            assert step is not None
            self._batches += 1
            self._epoch += step.epochs_ended
            self._position = step.position
        self._prefetch()

    def slice(
        self,
        rng: Rng,
        num_of_slices: int | None = None,
        slice_pos: int | None = None,
        slice_start: int | None = None,
        slice_end: int | None = None,
        cache_dir: Folder | None = None,
        use_cache: bool = False,
        drop_last: bool = False,
    ) -> DataIterator:
        """An endless iterator over a part of each epoch, without this one's callbacks.

        A slice keeps its samples in every epoch. Only an equal part that is the data's sole reader gets
        new ones, as the processes of a job share them out anew.

        Several slices of one iterator, and the iterator itself, can be read in turn or at once. Each then
        keeps its samples and shuffles them itself, and the source's ``reset()`` is no longer called. Nor is
        it for a range of a shuffled source.

        Args:
            num_of_slices: With ``slice_pos``, one of so many equal parts. The last ones overlap if the
                size does not divide, or with ``drop_last`` the remainder is left out.
            slice_start: With ``slice_end``, a range of positions instead.
            use_cache: Keep the part's first epoch in memory, and in a folder of its own under
                ``cache_dir`` if there is one; ``rng`` shuffles it.
        """
        if num_of_slices is not None or slice_pos is not None:
            if num_of_slices is None or slice_pos is None or not 0 <= slice_pos < num_of_slices:
                raise ValueError(
                    f"slice needs 0 <= slice_pos < num_of_slices, got {slice_pos} and {num_of_slices}"
                )
            length = self.size // num_of_slices if drop_last else -(-self.size // num_of_slices)
            slice_start = min(slice_pos * length % max(self.size, 1), self.size - length)
            slice_end = slice_start + length
        with self._lock:
            self._prefetcher.wait()
            self._has_slices = True
            if self._batches:
                self._join_slices()
        source = self._data_source
        part = SlicedDataSource(source, source.shuffle, None, slice_start, slice_end)
        part._is_shard = num_of_slices is not None
        on_disk = use_cache and cache_dir is not None
        if cache_dir is not None:  # All ranks name the same folder, each for its own part.
            cache_dir = os.path.join(cache_dir, f"slice_{part._slice_start:08d}_{part._slice_end:08d}")
        return data_iterator(part, self._batch_size, rng, self._use_thread, use_cache, on_disk, cache_dir)

    def close(self) -> None:
        """Stop prefetching and close the source. An iterator that is dropped needs no closing."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._prefetcher.close()
                self._data_source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def data_iterator(
    data_source: DataSource,
    batch_size: int,
    rng: Rng = None,
    use_thread: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = False,
    cache_dir: Folder | None = None,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """A `DataIterator` over a source, behind the caches asked for, which shuffle with ``rng``.

    A cache loads each sample once, so random augmentation inside the source needs both turned off.
    """
    size = checked_size(data_source, may_be_empty=True)
    shuffle = data_source.shuffle
    if with_file_cache and size:
        data_source = DataSourceWithFileCache(data_source, cache_dir, shuffle=shuffle, rng=rng)
    if with_memory_cache and size:
        data_source = DataSourceWithMemoryCache(data_source, shuffle, rng)
    return DataIterator(
        data_source, batch_size, rng, use_thread, epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    )


# In the forms below, as in nnabla, rng goes to the source only, and the caches shuffle with the seed 313.


def data_iterator_simple(
    load_func: Callable[[int], Sample],
    num_examples: int,
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    with_memory_cache: bool = False,
    with_file_cache: bool = False,
    cache_dir: Folder | None = None,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches of the tuples that ``load_func`` returns for the indices below ``num_examples``."""
    source = SimpleDataSource(load_func, num_examples, shuffle, rng)
    caches = with_memory_cache, with_file_cache, cache_dir
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)


def data_iterator_csv_dataset(
    uri: str | os.PathLike[str],
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    normalize: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = True,
    cache_dir: Folder | None = None,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches from a CSV file, as `CsvDataSource` reads it."""
    source = CsvDataSource(uri, shuffle, rng, normalize)
    caches = with_memory_cache, with_file_cache, cache_dir
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)


def data_iterator_cache(
    uri: Folder,
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    normalize: bool = True,
    with_memory_cache: bool = True,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches from a cache folder, as `CacheDataSource` reads it."""
    source = CacheDataSource(uri, shuffle, rng, normalize)
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, with_memory_cache, False, None, *epochs)


def data_iterator_concat_datasets(
    data_source_list: Sequence[DataSource],
    batch_size: int,
    shuffle: bool = False,
    rng: Rng = None,
    use_thread: bool = True,
    with_memory_cache: bool = True,
    with_file_cache: bool = False,
    cache_dir: Folder | None = None,
    epoch_begin_callbacks: Callbacks = (),
    epoch_end_callbacks: Callbacks = (),
    stop_exhausted: bool = False,
) -> DataIterator:
    """Batches from several sources, taken as one."""
    source = ConcatDataSource(data_source_list, shuffle, rng)
    caches = with_memory_cache, with_file_cache, cache_dir
    epochs = epoch_begin_callbacks, epoch_end_callbacks, stop_exhausted
    return data_iterator(source, batch_size, None, use_thread, *caches, *epochs)
