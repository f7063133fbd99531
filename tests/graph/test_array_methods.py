"""What variables and arrays take from NumPy, without ceasing to be what nnabla's programs expect."""

import operator
from collections.abc import Sized

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from shortcuts import NAN, arr, ints, leaf, noise, same, train, value, var

X = noise(2, 3, 4)
both = pytest.mark.parametrize("make", [var, arr])


def values_of(result):
    return value(result) if isinstance(result, nn.Variable) else result.data


@both
@pytest.mark.parametrize("method", ["sum", "mean", "prod", "max", "min", "var", "std", "argmax", "argmin"])
@pytest.mark.parametrize("options", [{}, {"axis": -2}, {"axis": 0, "keepdims": True}, {"keepdims": True}])
def test_reductions_are_numpys(make, method, options):
    same(values_of(getattr(make(X), method)(**options)), getattr(X, method)(**options))


@both
def test_the_other_methods_are_numpys(make):
    for use in [
        abs,
        lambda x: x.T,
        lambda x: x.transpose(1, 0, 2),
        lambda x: x.transpose((2, 0, 1)),
        lambda x: x.reshape(24, 1),
        lambda x: x.reshape(2, -1, 3),
        lambda x: (x > 0) & ~(x > 1) | (x < -1) ^ (x < -2),
        lambda x: x.var((0, 2), ddof=1),
        lambda x: (x > 1).any(1),
        lambda x: (x > -1).all(-1),
        lambda x: (x * 3).astype(np.int8),
    ]:
        same(values_of(use(make(X))), use(X))
    same(values_of(make(X).abs()), abs(X))
    same(values_of(F.tril(make(X), 1)), np.tril(X, 1))
    same(values_of(F.triu(make(X), -1)), np.triu(X, -1))
    assert values_of(F.argmin(make([3, NAN, 1]))) == 1
    with pytest.raises(ValueError, match="ddof must be less than the 2 elements"):
        make(X).std(0, ddof=2)


@both
@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge])
def test_ordering(make, compare):
    x, y = np.float32([1, 2, 3]), np.float32([2, 2, 2])
    same(values_of(compare(make(x), make(y))), compare(x, y))
    same(values_of(compare(make(x), 2)), compare(x, 2))
    same(values_of(compare(np.float32(2), make(x))), compare(2, x))


def test_the_truth_of_a_comparison_is_right_or_raises():
    assert arr(1) < 2 and not arr(3) < 2 and not arr([0, 0]).any() and arr([1, 2]).all()
    with nn.auto_forward():
        assert max(var(1), var(3), var(2)).item() == 3
    with pytest.raises(RuntimeError, match="step of a graph, and not computed yet"):
        bool(var(3) < 2)
    with pytest.raises(ValueError, match=r"shape \(2,\) is neither true nor false"):
        bool(arr([1, 2]) < 2)
    assert not (arr(3) < 2).astype(bool)
    assert F.less_scalar(arr(3), 2)  # As in nnabla.


@both
def test_a_comparison_indexes_as_a_mask(make):
    with nn.auto_forward():
        for use in (
            lambda x: x[x > 0],
            lambda x: x[:, (x > 0)[0].T.reshape(3, 4)],
            lambda x: x[(x > 0).astype(bool)],
        ):
            same(np.array(use(make(X)), float), use(X))
        x = make(X)
        x[x < 0] = 0
        same(np.array(x, float), np.maximum(X, 0))


def test_a_mask_that_changes_with_each_pass_is_no_index():
    x = var(X)
    for mask in (x > 0, x.astype(bool)):
        with pytest.raises(TypeError, match="a mask that the graph computes cannot be an index"):
            x[mask]
    with pytest.raises(TypeError, match="~ takes only the result of a comparison"):
        operator.invert(x)


@pytest.mark.parametrize("method", ["argmax", "argmin"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_positions_are_exact_in_wide_dtypes(method, axis):
    for x in (2**40 + np.int64(X * 3), 1 + X.astype(float) * 1e-12, np.array([[1, 9, NAN], [NAN, 0, 2]])):
        found = value(getattr(nn.Variable.from_numpy_array(x), method)(axis))
        assert found.dtype == np.int64 and np.array_equal(found, getattr(x, method)(axis))


@both
def test_len_works_but_programs_still_see_no_sequence(make):
    x = make(X)
    assert len(x) == 2 and not hasattr(x, "__len__") and not isinstance(x, Sized) and make([])
    with pytest.raises(TypeError, match="without axes has no len"):
        len(make(1))


def test_dtype_is_known_before_the_values():
    ids = ints([[1, 2]])
    for y in (ids.astype(np.uint8), ids.T[0], ids * 2, ids > 1, ids.argmax(), F.concatenate(ids, var([[1]]))):
        foreseen = y.dtype
        y.forward()
        assert foreseen == y.dtype == y.data.dtype
    assert ids.T[0].dtype == np.int32 and ids.argmax().dtype == np.int64
    assert nn.Variable((2,), dtype=np.int64)[0].dtype == np.int64


def test_casts():
    x = leaf([1.001, -2.7])
    train(x.astype(np.float16) * 2 + x.astype(int))
    same(x.g, [2, 2])
    assert value(F.cast(x, "bfloat16")).tolist() == value(x.astype("bfloat16")).tolist() == [1, -2.703125]
    assert value(ints([2**24 + 1]).astype("float64")) == 2**24 + 1
    with pytest.raises(TypeError, match=r"cast: dtype must be .* got complex64"):
        x.astype(np.complex64)


def test_values_are_given_only_once_they_exist():
    y = var([2]) * 3
    copies = [np.array] if np.__version__ >= "2" else []  # NumPy 1 does not say that it wants a copy.
    for read in (nn.Variable.item, *copies, lambda y: np.asarray(y, float)):
        with pytest.raises(RuntimeError, match="not computed yet"):
            read(y)
    y.forward()
    assert y.item() == 6 and type(ints([7]).item()) is int and np.asarray(y, float).tolist() == [6]
    with pytest.raises(ValueError, match=r"one element, got shape \(2,\)"):
        arr([1, 2]).item()
    with pytest.raises(RuntimeError, match="the NdArray has no values yet"):
        nn.NdArray(1).item()


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 does not say that it wants a copy")
@both
def test_numpy_array_copies_the_values(make):
    x = make(X)
    np.array(x)[...] = 0
    assert np.array(x).argmax() == X.argmax()


def test_the_mean_of_a_list_is_still_a_graph():
    x = leaf([1, 2])
    train(np.mean([x, x * 3]))
    same(x.g, [2, 2])


def test_a_subclass_keeps_the_new_names_for_itself():
    class Sequence(nn.Variable):
        pass

    x = Sequence((2,))
    x.T, x.dtype, x.item = 35, "words", 1
    assert (x.T, x.dtype, x.item) == (35, "words", 1)
    assert len(x) == len(nn.ProtoVariable((2, 3))) == 2 and not hasattr(x, "__len__")


def test_printing():
    x = leaf([1.5, 2])
    assert repr(x) == f"<Variable((2,), need_grad=True) at {id(x):#x}: float32 [1.5 2. ]>"
    assert repr(x.astype(np.int32)).endswith(": int32, not computed yet>")
    assert repr(nn.NdArray(2)).endswith(": float32, no values yet>")
    assert repr(x.grad).endswith("[0. 0.]>") and x.grad.zeroing
    assert f"{x}" == repr(x) and f"{arr(1.5):.2f}" == "1.50"
    assert len(repr(arr(np.ones((30, 30))))) < 300


def test_printing_computes_nothing():
    nn.set_plan_mode("always")
    dropped = leaf([1, 2]) + 1
    saved = F.tanh(dropped)
    F.sum(saved).forward(clear_no_need_grad=True)
    for _ in range(2):
        assert repr(dropped).endswith("cleared>") and repr(saved).endswith("not in memory>")


@both
def test_the_usual_rotary_angles(make):
    angles = np.arange(5, 8)[:, None] / 100.0 ** (np.arange(2) / 2)
    expected = F.rotary_embedding(make(X), make(np.cos(angles)), make(np.sin(angles)))
    same(values_of(F.rotary_embedding(make(X), base=100, offset=5)), values_of(expected), atol=1e-5)
    with pytest.raises(ValueError, match="offset applies only without cos and sin"):
        F.rotary_embedding(make(X), make(angles), make(angles), offset=1)
