"""What variables and arrays hold, and when they share it."""

import gc

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.solvers as S
from nnabla.ext_utils import get_extension_context
from shortcuts import (
    arr,
    leaf,
    same,
    train,
    value,
    var,
)


def test_new_variable_defaults():
    v = nn.Variable([2, 3])
    assert (v.shape, v.size, v.ndim, v.size_from_axis(1)) == ((2, 3), 6, 2, 3)
    assert (v.need_grad, v.persistent, v.recompute, v.name, v.parent, v.rank) == (
        False,
        False,
        False,
        "",
        None,
        0,
    )
    assert isinstance(v.d, np.ndarray) and v.d.dtype == v.g.dtype == np.float32
    assert nn.Variable().shape == () and nn.Variable((1,), True).need_grad is True


@pytest.mark.parametrize("shape", [[2, 3], np.array([2, 3]), range(2, 4), (2.0, np.int64(3))])
def test_shape_is_a_tuple_of_python_ints(shape):
    got = nn.Variable(shape).shape
    assert got == (2, 3) and all(type(n) is int for n in got)


def test_ndarray_constructor_forms():
    assert [a.shape for a in (nn.NdArray(), nn.NdArray(4), nn.NdArray(2, 3), nn.NdArray([2, 3]))] == [
        (),
        (4,),
        (2, 3),
        (2, 3),
    ]


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, np.float16, np.int64, np.int32, np.uint8, np.bool_]
)
def test_dtype_follows_the_array_given_and_the_array_is_copied(dtype):
    source = np.ones(2, dtype)
    assigned = var([5, 5])
    assigned.d = source
    made, plain = nn.Variable.from_numpy_array(source), nn.NdArray.from_numpy_array(source)
    source[:] = 0
    for stored in (assigned.d, made.d, plain.data):
        assert stored.dtype == dtype and stored.all()
    result = value(made * 2)
    assert result.dtype == np.float32 and made.d.dtype == dtype
    same(result, [2, 2])


def test_from_numpy_array_other_forms():
    assert nn.Variable.from_numpy_array(1.5).shape == ()
    assert nn.Variable().from_numpy_array(np.ones(2)).shape == (2,)
    v = nn.Variable.from_numpy_array([1.0, 2.0], [3.0, 4.0], True)
    assert v.need_grad
    same(v.g, [3, 4])


def test_assignment_broadcasts_and_never_reshapes():
    v = nn.Variable((2, 2))
    v.d = 3
    assert v.d.dtype == np.float32
    same(v.d, np.full((2, 2), 3))
    v.d = [1.5, 2.5]
    same(v.d, [[1.5, 2.5]] * 2)
    v.d = np.ones((1, 2, 2))
    assert v.d.shape == (2, 2)
    with pytest.raises(ValueError, match=r"shape \(3,\) cannot be assigned"):
        v.d = np.ones(3)


def test_scalar_assignment_keeps_the_dtype():
    v = nn.Variable.from_numpy_array(np.array([1, 2], np.int32))
    v.d = 7
    assert v.d.dtype == np.int32 and v.d.tolist() == [7, 7]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_writes_through_d_reach_the_next_forward(dtype):
    x = nn.Variable.from_numpy_array(np.array([1, 2], dtype))
    y = x * 2
    y.forward()
    x.d[0] = 9
    same(value(y), [18, 4])
    x.d += 1
    same(value(y), [20, 6])


def test_a_held_float32_view_stays_live():
    x = leaf([1, 2])
    y = x * 2
    view = x.d
    view[0] = 5
    same(value(y), [10, 4])
    x.d = np.array([3, 4], np.float32)
    same(view, [3, 4])
    solver = S.Sgd(1)
    solver.set_parameters({"x": x})
    x.g = 1
    solver.update()
    same(view, [2, 3])


RESULTS_IN_NEW_MEMORY = {
    "argmax": lambda x: F.max(x, axis=1, only_index=True),
    "argmin": lambda x: F.min(x, axis=1, with_index=True, only_index=True),
    "reshaped argmax": lambda x: F.reshape(F.max(x, axis=1, only_index=True), (1, 1)),
    "one_hot": lambda x: F.one_hot(x[:, :1], (2,)),
    "top_k_data": lambda x: F.top_k_data(x, 1, reduce=False),
    "scatter_nd": lambda x: F.scatter_nd(x, var([[1]]), (2, 2)),
    "depthwise_deconvolution": lambda x: F.depthwise_deconvolution(x.reshape((1, 1, 2)), var([[2]])),
}


@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("name", RESULTS_IN_NEW_MEMORY)
def test_some_results_can_be_collected_without_a_copy(name, clear):
    function, rows = RESULTS_IN_NEW_MEMORY[name], [[[0, 1]], [[1, 0]]] * 4
    x = var([[0, 0]])
    y, collected = function(x), []
    for row in rows:
        x.d = np.float32(row)
        y.forward(clear_no_need_grad=clear)
        collected.append(y.d)
    same(collected, [value(function(var(row))) for row in rows])


def test_a_result_in_new_memory_still_feeds_the_next_pass():
    state = var([[1, 2]])
    y, collected = F.top_k_data(state * 2, 1, reduce=False), []
    y.data = state.data
    for _ in range(4):
        y.forward()
        collected.append(y.d)
    same(collected, [[[0, 4]], [[0, 8]], [[0, 16]], [[0, 32]]])


def test_a_view_of_any_other_result_follows_the_next_forward():
    x = var([[0, 1]])
    largest, position = F.max(x, axis=1, with_index=True)
    largest.forward()
    views = largest.d, position.d
    x.d = np.float32([[3, 2]])
    largest.forward()
    same(views, [[3], [0]])


def test_a_view_outlives_its_variable():
    view = var([1, 2]).d
    gc.collect()
    for _ in range(5):
        value(var([7, 7]) * 2)
    same(view, [1, 2])


def test_scalar_results_are_zero_dimensional_arrays():
    y = F.sum(var([1, 2]))
    y.forward()
    assert isinstance(y.d, np.ndarray) and y.d.shape == () and float(y.d) == 3


def test_zeroing_flag():
    a = arr([1, 2])
    assert not a.zeroing
    a.zero()
    assert a.zeroing
    same(a.data, [0, 0])
    assert not a.zeroing
    a.data = 0
    assert a.zeroing
    a.fill(3)
    assert not a.zeroing
    same(a.data, [3, 3])


def test_cast_and_get_data():
    a = arr([1.7, -1.7])
    frozen = a.get_data("r", np.int32)
    assert frozen.tolist() == [1, -1] and not frozen.flags.writeable and a.dtype == np.float32
    assert a.cast(np.int32).tolist() == [1, -1] and a.dtype == np.int32
    a.cast(float, get_extension_context("cpu"))
    assert a.dtype == np.float64
    same(a.data, [1, -1])
    a.get_data("w", np.float32)[...] = 4
    same(a.data, [4, 4])


def test_data_and_grad_setters_rebind_without_copying():
    x, data, grad = leaf([1, 2]), arr([5, 6]), arr([1, 1])
    y, alias = x * 2, x.get_unlinked_variable()
    x.data, x.grad = data, grad
    data.data[0] = 7
    train(y)
    same(y.d, [14, 12])
    same(grad.data, [3, 3])
    same(alias.d, [7, 6])
    with pytest.raises(RuntimeError, match="must have the variable's shape"):
        x.data = arr([[1, 2]])


def test_copy_from_copies_values():
    source, target = arr([1, 2]), arr([0, 0])
    alias = nn.Variable((2,)).apply(data=target)
    assert target.copy_from(source) == target
    source.fill(9)
    same(alias.d, [1, 2])
    target.copy_from(nn.NdArray.from_numpy_array(np.array([3, 4], np.uint8)), use_current_context=False)
    assert target.dtype == np.uint8


def test_narrow_and_view_share_storage():
    a = arr([1, 2, 3, 4])
    part = a.narrow(0, 1, 2)
    part.fill(9)
    part += 1
    same(a.data, [1, 10, 10, 4])
    a.zero()
    same(part.data, [0, 0])
    b = arr([1, 2, 3, 4])
    b.view((2, 2)).data[1, 0] = 8
    same(b.data, [1, 2, 8, 4])


def test_integer_indices_do_not_pass_through_float32():
    index = nn.Variable.from_numpy_array(np.array([2**24 + 1], np.int32))
    table = np.zeros((2**24 + 2, 1), np.float32)
    table[-1] = 7
    same(value(F.embed(index, nn.Variable.from_numpy_array(table))), [[7]])


def test_result_dtypes():
    x = var([[3, 1, 2]])
    assert value(F.min(x, axis=1, only_index=True)).dtype.kind in "iu"
    assert value(F.sort(x, only_index=True)).dtype.kind in "iu"
    assert value(F.randint(0, 3, (2,))).dtype.kind == "i"
    labels = nn.Variable.from_numpy_array(np.array([1, 2], np.int32))
    assert value(F.identity(labels)).dtype == value(labels.reshape((2, 1))).dtype == np.int32
    for y in (F.greater_scalar(x, 1), F.one_hot(var([[1]]), (3,)), F.arange(0, 3), F.constant(1, (1,))):
        assert value(y).dtype == np.float32


def test_a_narrowed_array_cannot_change_the_dtype_of_the_whole():
    whole = arr([1.5, 2, 3])
    with pytest.raises(RuntimeError, match="from float32 to int32"):
        whole.narrow(0, 1, 2).cast(np.int32)
    same(whole.data, [1.5, 2, 3])


def test_copies_between_overlapping_parts():
    a = arr([1, 2, 3])
    a.narrow(0, 1, 2).copy_from(a.narrow(0, 0, 2))
    same(a.data, [1, 1, 2])
    a.data = a.data[::-1]
    same(a.data, [2, 1, 1])


def test_filling_keeps_every_digit_of_a_large_integer():
    a = nn.NdArray.from_numpy_array(np.zeros(2, np.int64))
    a.data = 2**53 + 1
    assert a.data.tolist() == [2**53 + 1] * 2


def test_a_raw_pointer_reaches_the_array_and_not_its_copies():
    a, copy = nn.NdArray.from_numpy_array(np.array([1, 2])), nn.NdArray(2)
    first = np.ctypeslib.as_ctypes_type(np.int64).from_address(a.data_ptr(np.int64))
    same((a * 1).data, [1, 2])
    copy.copy_from(a)
    first.value = 9
    same((a * 1).data, [9, 2])
    same(copy.data, [1, 2])


def test_bool_fill_writes_in_place():
    a = arr([1, 2])
    assert a.bool_fill(arr([1, 0]), 5) == a
    same(a.data, [5, 2])
