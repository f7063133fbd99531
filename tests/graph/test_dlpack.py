import gc
import weakref

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla.utils.dlpack import from_dlpack, to_dlpack
from shortcuts import arr, count, same, value


@pytest.mark.parametrize("offer", [lambda a: a, lambda a: a.__dlpack__()], ids=["array", "capsule"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int64, np.uint8, np.bool_])
def test_borrowed_memory_is_shared_both_ways(offer, dtype):
    source = np.zeros((2, 3), dtype)
    array = from_dlpack(offer(source))
    assert (array.shape, array.dtype) == ((2, 3), dtype)
    same(F.sum(array).data, 0)
    source[0] = 1
    same(F.sum(array).data, 3)
    array.data[1, 1] = 1
    assert source.sum() == 4


def test_a_variable_follows_the_array_that_borrows():
    x, source = nn.Variable((2,)), count(2)
    y = x * 2
    assert from_dlpack(source, x.data) == x.data
    source[0] = 5
    same(value(y), [10, 4])


def test_an_array_of_another_shape_takes_the_new_one():
    target = nn.NdArray()
    assert from_dlpack(count(2, 3), target) is target
    same(target.data, count(2, 3))


def test_lent_memory_is_live_and_outlives_the_array():
    array = arr([1, 2])
    seen = np.from_dlpack(array)
    array += 1
    del array
    gc.collect()
    same(seen, [2, 3])


def test_a_capsule_round_trip_converts_and_can_be_used_once():
    array = arr([1, 2])
    capsule = to_dlpack(array, np.int32)
    from_dlpack(capsule).data[0] = 7
    assert array.dtype == np.int32 and array.data.tolist() == [7, 2]
    with pytest.raises(TypeError, match="used_dltensor"):
        from_dlpack(capsule)


def test_the_lender_lives_as_long_as_the_borrower():
    source = count(4)
    alive, array = weakref.ref(source), from_dlpack(source)
    del source
    assert alive() is not None
    del array
    assert alive() is None


def test_two_borrowers_of_one_memory_can_be_input_and_output():
    source = count(64, 64)
    F.transpose(from_dlpack(source), (1, 0), outputs=[from_dlpack(source)])
    same(source, count(64, 64).T)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy cannot lend it")
def test_read_only_memory_is_copied():
    source = count(2)
    source.flags.writeable = False
    from_dlpack(source).data[0] = 9
    same(source, [1, 2])


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays(shape):
    same((from_dlpack(np.ones(shape, np.float32)) * 2).data, np.full(shape, 2))


def test_what_cannot_be_shared():
    with pytest.raises(ValueError, match="contiguous"):
        from_dlpack(count(2, 3).T)
    with pytest.raises(TypeError, match="got list"):
        from_dlpack([1, 2])
    with pytest.raises(TypeError, match="got Variable"):
        to_dlpack(nn.Variable((1,)))


class Lender:
    """Gives a capsule without a version unless it is asked for one, though that cannot say read-only."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, max_version=None):
        if max_version is None:
            return self.values.__dlpack__()
        view = self.values.view()
        view.flags.writeable = False
        return view.__dlpack__(max_version=max_version)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="NumPy has no versioned capsules")
@pytest.mark.parametrize("offer", [Lender, lambda a: Lender(a).__dlpack__((1, 0))], ids=["array", "capsule"])
def test_a_versioned_capsule_can_forbid_writes(offer):
    source = count(2)
    array = from_dlpack(offer(source))
    array += 1
    same(array.data, [2, 3])
    same(source, [1, 2])


def test_a_lender_that_knows_no_versions_shares_its_memory():
    source = count(2)
    older = type("Older", (), {"__dlpack__": lambda self, stream=None: source.__dlpack__()})()
    from_dlpack(older).data[0] = 9
    same(source, [9, 2])
