"""Batch order, epochs, slices, caches, checkpoints and faults in the prefetch thread."""

import gc
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.random import RandomState

from nbla.config import nnabla_config
from nbla.utils.data_iterator import (
    data_iterator,
    data_iterator_cache,
    data_iterator_concat_datasets,
    data_iterator_csv_dataset,
    data_iterator_simple,
)
from nbla.utils.data_source import DataSource


class Shuffled(DataSource):
    """A source as programs write one."""

    def __init__(self, size, shuffle=False, rng=None):
        super().__init__(shuffle=shuffle)
        self._size, self._variables, self.rng = size, ("x",), rng
        self.reset()

    def reset(self):
        self.indices = self.rng.permutation(self._size) if self._shuffle else np.arange(self._size)
        super().reset()

    def _get_data(self, position):
        return (self.indices[position],)


def load(index):
    return (np.array([index]),)


def digits(iterator, batches):
    return " ".join("".join(str(int(x)) for x in iterator.next()[0].ravel()) for _ in range(batches))


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = dict(nnabla_config["DATA_ITERATOR"])
    nnabla_config.set("DATA_ITERATOR", "data_source_file_cache_size", "3")
    yield nnabla_config["DATA_ITERATOR"]
    nnabla_config["DATA_ITERATOR"] = before


def make(kind, memory, files, thread):
    options = {"use_thread": thread, "with_memory_cache": memory, "with_file_cache": files}
    if kind == "source":
        rng = RandomState(1)
        return data_iterator(Shuffled(7, True, rng), 3, rng, **options)
    if kind == "simple":
        return data_iterator_simple(load, 7, 3, True, RandomState(2), **options)
    if kind == "csv":
        with open("table.csv", "w") as file:
            file.write("x\n" + "\n".join("0123456"))
        return data_iterator_csv_dataset("table.csv", 3, True, RandomState(2), **options)
    if kind == "cache":
        data_iterator_simple(load, 7, 3, with_file_cache=True, cache_dir="cache").close()
        return data_iterator_cache("cache", 3, True, RandomState(2), thread, with_memory_cache=memory)
    if kind == "concat":
        sources = [Shuffled(3), Shuffled(4)]
        return data_iterator_concat_datasets(sources, 3, True, RandomState(2), **options)
    whole = data_iterator(Shuffled(7, True, RandomState(1)), 3, RandomState(2), thread, False)
    return whole.slice(RandomState(3), 2, 1, use_cache=memory, cache_dir="cache" if files else None)


# The first nine batches of nnabla 1.39, by kind, memory cache and file cache.
RECORDED = {
    ("source", False, False): "234 160 563 021 451 603 425 361 025",
    ("source", False, True): "216 530 404 361 256 120 345 034 562",
    ("source", True, False): "621 043 562 104 355 061 243 052 613",
    ("source", True, True): "621 043 562 104 352 560 413 016 453",
    ("simple", False, False): "413 265 065 431 203 610 542 105 624",  # Its orders; it repeats samples.
    ("simple", False, True): "652 043 105 263 410 562 143 026 514",
    ("simple", True, False): "413 265 041 326 502 506 134 162 450",
    ("simple", True, True): "413 265 041 326 502 506 134 162 450",
    ("csv", False, False): "654 312 036 105 421 056 243 506 342",
    ("csv", False, True): "652 043 105 263 410 562 143 026 514",
    ("csv", True, False): "413 265 041 326 502 506 134 162 450",
    ("csv", True, True): "413 265 041 326 502 506 134 162 450",
    ("cache", False, False): "210 345 610 264 531 026 345 534 210",
    ("cache", True, False): "653 401 265 340 124 120 536 504 612",
    ("concat", False, False): "321 012 003 102 121 023 210 203 012",
    ("concat", False, True): "322 010 102 230 110 232 110 023 211",
    ("concat", True, False): "110 232 011 023 202 203 101 132 120",
    ("concat", True, True): "110 232 011 023 202 203 101 132 120",
    ("slice", False, False): "214 534 250 254 410 640 614 350 413",
    ("slice", True, False): "160 516 055 610 601 550 611 605 015",
    ("slice", True, True): "160 516 056 015 160 551 066 105 615",
}


@pytest.mark.parametrize("thread", [False, True])
@pytest.mark.parametrize("case", RECORDED, ids=str)
def test_a_seed_gives_the_batches_of_nnabla(case, thread):
    with make(*case, thread) as iterator:
        assert digits(iterator, 9) == RECORDED[case]


@pytest.mark.parametrize("thread", [False, True])
@pytest.mark.parametrize("case", RECORDED, ids=str)
def test_a_restored_iterator_goes_on_as_the_first_would(case, thread):
    for taken in (0, 1, 2, 7, 12):
        with make(*case, thread) as first:
            digits(first, taken)
            state, place = json.dumps(first.get_state()), (first.epoch, first.position)
            expected = digits(first, 8)
        with make(*case, thread) as second:
            second.set_state(json.loads(state))
            assert (second.epoch, second.position) == place
            assert digits(second, 8) == expected


def test_restoring_does_not_load_the_skipped_batches():
    loaded = []
    iterator = data_iterator_simple(lambda i: loaded.append(i) or (i,), 10, 2, use_thread=False)
    iterator.set_state({**iterator.get_state(), "batches": 1001})
    assert digits(iterator, 1) == "23"
    assert loaded == [0, 2, 3]


def test_a_state_that_does_not_fit_is_refused():
    state = data_iterator_simple(load, 7, 3, True, RandomState(1)).get_state()
    with pytest.raises(ValueError, match="same shuffle and seed"):
        data_iterator_simple(load, 7, 3, True, RandomState(2)).set_state(state)
    with pytest.raises(ValueError, match="batch_size 3, but this iterator has 2"):
        data_iterator_simple(load, 7, 2, True, RandomState(1)).set_state(state)
    ahead = data_iterator_simple(load, 7, 3, True, RandomState(1))
    ahead.next()
    with pytest.raises(ValueError, match="already given 1"):
        ahead.set_state(state)


@pytest.mark.parametrize("thread", [False, True])
def test_callbacks_run_in_the_caller_once_for_each_epoch(thread):
    events = []
    iterator = data_iterator_simple(load, 2, 5, use_thread=thread, epoch_end_callbacks=[events.append])
    iterator.register_epoch_begin_callback(lambda epoch: events.append((epoch, threading.current_thread())))
    assert events == []
    iterator.next()
    assert events == [0, (1, threading.current_thread()), 1, (2, threading.current_thread())]
    assert (iterator.epoch, iterator.position) == (2, 1)


@pytest.mark.parametrize("size", [4, 5])
def test_an_exhausted_iterator_stays_so_until_it_is_reset(size):
    iterator = data_iterator_simple(load, size, 2, stop_exhausted=True)
    assert [x.ravel().tolist() for (x,) in iterator] == [[0, 1], [2, 3]]
    assert list(iterator) == []
    iterator._reset()
    assert len(list(iterator)) == 2


@pytest.mark.parametrize(
    ("drop_last", "expected"), [(False, ["0123", "4567", "6789"]), (True, ["012", "345", "678"])]
)
def test_slices_are_equally_long(drop_last, expected):
    parts = [data_iterator_simple(load, 10, 1).slice(None, 3, rank, drop_last=drop_last) for rank in range(3)]
    assert [digits(part, part.size).replace(" ", "") for part in parts] == expected


def test_slices_of_a_memory_cache_share_out_every_epoch():
    def part(rank):
        rng = RandomState(1)
        return data_iterator(Shuffled(8, True, rng), 4, rng).slice(None, 2, rank)

    first, second = part(0), part(1)
    epochs = [digits(first, 1) + digits(second, 1) for _ in range(10)]
    assert {"".join(sorted(epoch)) for epoch in epochs} == {"01234567"}
    assert len(set(epochs)) > 5


def test_a_data_set_too_large_for_memory_is_still_shuffled(settings):
    settings["data_source_buffer_max_size"] = "8"
    assert digits(make("simple", True, False, True), 9) == RECORDED["simple", False, False]


@pytest.mark.parametrize("thread", [False, True])
def test_an_error_in_the_loader_reaches_the_caller_and_loses_no_sample(thread):
    failures = [OSError("unreadable sample")]

    def flaky(index):
        if index == 3 and failures:
            raise failures.pop()
        return load(index)

    iterator = data_iterator_simple(flaky, 8, 2, use_thread=thread)
    assert digits(iterator, 1) == "01"
    with pytest.raises(OSError, match="unreadable sample"):
        iterator.next()
    assert digits(iterator, 3) == "23 45 67"


def test_threads_can_share_an_iterator():
    iterator = data_iterator_simple(load, 200, 1)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: iterator.next()[0].item(), range(200))) == list(range(200))


def test_stop_iteration_in_the_loader_does_not_pass_for_the_end():
    samples = iter([(0,)] * 4)
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(data_iterator_simple(lambda index: next(samples), 8, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((load, 0, 2), "empty"),
        ((load, 4, 0), "batch_size must be"),
        ((lambda i: (np.zeros(i),), 4, 2), r"'x0' must have one shape, got \[\(0,\), \(1,\)\]"),
        ((lambda i: (0, 1)[i:], 4, 2), "none for 'x1'"),
    ],
)
def test_bad_data_sets_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        data_iterator_simple(*arguments).next()


def test_a_dropped_iterator_leaves_no_thread_and_no_files(settings, tmp_path):
    settings["data_source_file_cache_location"] = str(tmp_path)
    before = set(threading.enumerate())
    iterator = data_iterator_simple(load, 8, 2, with_file_cache=True)
    (thread,) = set(threading.enumerate()) - before
    assert len(os.listdir()) == 1
    del iterator
    thread.join(30)
    gc.collect()
    assert not thread.is_alive()
    assert os.listdir() == []


def test_a_stuck_loader_does_not_keep_the_process_alive():
    program = (
        "import threading; from nbla.utils.data_iterator import data_iterator_simple\n"
        "iterator = data_iterator_simple(lambda i: (i and threading.Event().wait(),), 4, 2)"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", program], env=environment, timeout=60).returncode == 0


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_a_cache_folder_keeps_names_types_and_large_integers(settings, suffix):
    settings["cache_file_format"] = suffix
    sample = lambda i: (np.array([51 * i], np.uint8), i / 2, 2**24 + 1)  # noqa: E731
    data_iterator_simple(sample, 5, 1, with_file_cache=True, cache_dir="cache").close()
    iterator = data_iterator_cache("cache", 5)
    pixels, halves, large = iterator.next()
    assert iterator.variables == ("x0", "x1", "x2")
    np.testing.assert_allclose(pixels.ravel(), [0, 0.2, 0.4, 0.6, 0.8], rtol=1e-6)
    assert (halves.dtype, halves.tolist()) == (np.float32, [0, 0.5, 1, 1.5, 2])
    assert os.path.exists("cache/cache_info.csv") == (suffix == ".npy")  # How nnabla tells the formats apart.
    assert large.tolist() == [2**24 + 1] * 5


def test_an_h5_cache_keeps_the_order_of_its_variables(settings):
    settings["cache_file_format"] = ".h5"
    iterator = data_iterator_simple(lambda i: range(12), 2, 1, with_file_cache=True)
    assert np.ravel(iterator.next()).tolist() == list(range(12))


def test_a_damaged_cache_is_named():
    data_iterator_simple(load, 7, 1, with_file_cache=True, cache_dir="cache").close()
    second = "cache/cache_00000003_00000005.npy"
    os.truncate(second, 130)
    with pytest.raises(ValueError, match=os.path.basename(second)):
        data_iterator_cache("cache", 7).next()
    np.save(second, np.array([{}, {}, {}]))
    with pytest.raises(ValueError, match="Object arrays cannot be loaded"):
        data_iterator_cache("cache", 7).next()
    os.remove("cache/cache_index.csv")
    with pytest.raises(ValueError, match="never finished"):
        data_iterator_cache("cache", 7)


def test_slices_that_name_one_cache_folder_keep_their_own_samples(tmp_path):
    whole = data_iterator_simple(lambda i: (i,), 400, 200, use_thread=False)
    parts = [whole.slice(None, 2, rank, cache_dir=tmp_path, use_cache=True) for rank in range(2)]
    assert [list(part.next()[0]) for part in parts] == [list(range(200)), list(range(200, 400))]
