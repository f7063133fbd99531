"""Each epoch has every sample once, however batches fall and slices are read."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.random import RandomState

from nbla.utils.data_iterator import data_iterator, data_iterator_concat_datasets, data_iterator_simple
from nbla.utils.data_source import DataSource
from nbla.utils.data_source_implements import SimpleDataSource

SIZE = 24


class InPlace(DataSource):
    """It shuffles its own array, and looks at its own position."""

    def __init__(self, shuffle=True):
        super().__init__(shuffle)
        self._size, self._variables, self.values, self.resets = SIZE, ("x",), np.arange(SIZE), 0

    def reset(self):
        self.resets += 1
        if self._shuffle:
            self._rng.shuffle(self.values)
        super().reset()

    def _get_data(self, position):
        return (self.values[self._position],)


def load(index):
    return (index,)


KINDS = {
    "simple": lambda batch: data_iterator_simple(load, SIZE, batch, True),
    "no thread": lambda batch: data_iterator_simple(load, SIZE, batch, True, use_thread=False),
    "memory": lambda batch: data_iterator_simple(load, SIZE, batch, True, with_memory_cache=True),
    "files": lambda batch: data_iterator_simple(load, SIZE, batch, True, with_file_cache=True),
    "own source": lambda batch: data_iterator(InPlace(), batch, with_memory_cache=False),
    "own source in memory": lambda batch: data_iterator(InPlace(), batch),
    "concat": lambda batch: data_iterator_concat_datasets(
        [SimpleDataSource(load, 10), SimpleDataSource(lambda i: (i + 10,), SIZE - 10)],
        batch,
        True,
        with_memory_cache=False,
    ),
}
every_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def take(iterator, batches):
    return [int(value) for _ in range(batches) for value in iterator.next()[0]]


def epochs(values, size):
    return np.reshape(values[: len(values) // size * size], (-1, size))


def assert_shared_out(streams):
    """The parts' epochs make whole ones, which do not all have one order."""
    parts = [epochs(values, SIZE // len(streams)) for values in streams]
    together = np.hstack([part[: min(map(len, parts))] for part in parts])
    assert (np.sort(together) == np.arange(SIZE)).all()
    assert len(np.unique(together, axis=0)) > 1


@every_kind
@pytest.mark.parametrize("batch", [5, 23, 61])
def test_batches_that_span_epochs(make, batch):
    assert_shared_out([take(make(batch), 20)])


@every_kind
@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize("batch", [4, 5, 8, 19])
def test_slices_that_are_read_at_any_pace(make, batch, use_cache):
    whole = make(batch)
    parts = [whole.slice(None, 3, rank, use_cache=use_cache) for rank in range(3)]
    streams = [[], [], []]
    for rank in RandomState(batch).permutation([0] * 10 + [1] * 15 + [2] * 30):
        streams[rank] += take(parts[rank], 1)
    assert_shared_out(streams)


@every_kind
def test_slices_that_threads_read(make):
    whole = make(5)
    parts = [whole.slice(None, 3, rank) for rank in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert_shared_out(list(pool.map(lambda part: take(part, 20), parts)))


@every_kind
def test_a_slice_that_is_made_after_another_was_read(make):
    whole = make(4)
    assert sorted(np.ravel([take(whole.slice(None, 3, rank), 2) for rank in range(3)])) == list(range(SIZE))


@every_kind
def test_the_slices_of_several_processes_share_out_anew(make):
    streams = [take(make(5).slice(None, 3, rank), 20) for rank in range(3)]
    assert_shared_out(streams)
    assert len(set(streams[0])) > SIZE // 3


@every_kind
@pytest.mark.parametrize("head_start", [0, 2])
def test_an_iterator_that_is_read_beside_its_slice(make, head_start):
    whole = make(5)
    everything, half = take(whole, head_start), []
    part = whole.slice(None, 2, 0)
    for _ in range(20):
        everything += take(whole, 1)
        half += take(part, 1)
    assert_shared_out([everything])
    assert {len(set(epoch)) for epoch in epochs(half, SIZE // 2)} == {SIZE // 2}


@every_kind
def test_a_range_holds_samples_out(make):
    whole = make(5)
    training = take(whole.slice(None, slice_start=0, slice_end=18), 20)
    validation = take(whole.slice(None, slice_start=18, slice_end=SIZE), 20)
    assert (len(set(training)), len(set(validation)), len({*training, *validation})) == (18, 6, SIZE)
    assert len(np.unique(epochs(training, 18), axis=0)) > 1


def test_a_sole_slice_resets_the_source_for_each_epoch():
    source = InPlace(shuffle=False)
    part = data_iterator(source, 4, use_thread=False, with_memory_cache=False).slice(None, 3, 1)
    before = source.resets
    assert take(part, 7) == [*range(8, 16)] * 3 + [8, 9, 10, 11]
    assert source.resets - before == 3
    assert copy.deepcopy(source).size == SIZE


def test_one_of_several_slices_is_restored():
    def second_part():
        whole = KINDS["own source"](5)
        return [whole.slice(None, 3, rank) for rank in range(3)][1]

    first, restored = second_part(), second_part()
    take(first, 7)
    restored.set_state(first.get_state())
    assert take(restored, 9) == take(first, 9)
