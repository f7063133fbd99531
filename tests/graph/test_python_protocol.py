"""Operators, indexing, equality and truth of variables and arrays."""

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
from shortcuts import INF, arr, leaf, same, train, value, var


def test_always_true():
    assert var(0) and var([0, 0]) and nn.Variable((0,)) and arr(0) and arr([0, 0])


def test_equality_and_hash_mean_same_storage():
    v, other = var([1]), var([1])
    alias = v.get_unlinked_variable()
    assert (v == alias) is True and (v == other) is False and (v != other) is True
    assert {v: "found"}[alias] == "found" and [other, v].index(alias) == 1
    assert v.data == alias.data and hash(v.data) == hash(alias.data) and v.data != other.data


@pytest.mark.parametrize("make", [var, arr])
def test_equality_with_a_number_compares_elements(make):
    x = make([3, 2, 0, 0])
    with nn.auto_forward():
        same(np.asarray(x * 0 + (x != 0), float), [1, 1, 0, 0])
        same(np.asarray(x[np.float32(2) == x], float), [2])
        assert [bool(x.argmax() == index) for index in (0, 1)] == [True, False]
    assert x not in (None, "text", [0])
    with pytest.raises(TypeError, match=r"Wrap it with nn\.Variable\.from_numpy_array"):
        np.mean(x == np.zeros(4))


def test_booleans_can_be_inverted():
    same((~nn.NdArray.from_numpy_array(np.array([True, False]))).data, [0, 1])


@pytest.mark.parametrize("make", [var, arr])
def test_does_not_look_like_a_sequence(make):
    x = make([[1, 2], [3, 4]])
    assert not hasattr(x, "__iter__") and not hasattr(x, "__len__")
    assert [row.shape for row in x] == [(2,), (2,)]


@pytest.mark.parametrize("number", [np.float32(2), np.float64(2), np.int64(2), np.prod((1, 2))])
def test_numpy_scalars_on_either_side(number):
    x = var([1, 4])
    for y, want in [
        (number * x, [2, 8]),
        (number - x, [1, -2]),
        (number / x, [2, 0.5]),
        (number**x, [2, 16]),
        (x / number, [0.5, 2]),
        (x**number, [1, 16]),
        (number + x, [3, 6]),
    ]:
        assert isinstance(y, nn.Variable)
        same(value(y), want)
    assert isinstance(number * arr([1]), nn.NdArray)


def test_sums_of_lists_and_zero_dimensional_operands():
    x = var([1, 2])
    same(value(sum([x, x])), [2, 4])
    same(value(np.sum([x, x])), [2, 4])
    same(value(x * np.array(3.0)), [3, 6])


def test_broadcasting_and_matmul():
    x, y = leaf([[1], [2]]), leaf([[10, 20, 30]])
    train(x * y)
    same(x.g, [[60], [60]])
    same(y.g, [[3, 3, 3]])
    same(value(F.broadcast(var([1, 2]), (2, 2))), [[1, 2], [1, 2]])
    assert F.batch_matmul(var(np.ones((1, 2, 3))), var(np.ones((4, 3, 5)))).shape == (4, 2, 5)
    m = var([[1, 2], [3, 4]])
    same(value(m @ m), [[7, 10], [15, 22]])
    same(value(m @ var([1, 1])), [3, 7])


def test_apply_sets_attributes_and_returns_self():
    v = nn.Variable((1,))
    assert v.apply(d=2, need_grad=True, persistent=True, name="v") is v
    assert (v.need_grad, v.persistent, v.name, v.d[0]) == (True, True, "v", 2)


def test_variable_can_be_subclassed():
    class Tagged(nn.Variable):
        pass

    v = Tagged((2,))
    v.tag, v.d = "mine", 1
    same(value(v + 1), [2, 2])


def test_augmented_assignment_on_a_variable_builds_a_new_node():
    x = before = var([1, 2])
    x += 1
    x *= before
    same(value(x), [2, 6])
    same(before.d, [1, 2])


def test_augmented_assignment_on_an_ndarray():
    a = alias = arr([1, 2])
    a += arr([1, 1])
    a -= 1
    a *= 6
    a /= 2
    assert a is alias
    same(alias.data, [3, 6])
    a *= arr([2, 2])  # with an array operand, * and / rebind the name; ** always does
    a /= arr([3, 3])
    a **= 2
    same(a.data, [4, 16])
    same(alias.data, [3, 6])


def test_augmented_assignment_through_properties():
    v = leaf([1, 2])
    v.g = 2
    v.grad *= arr([2, 3])
    v.data += 1
    same(v.g, [4, 6])
    same(v.d, [2, 3])


KEYS = [
    1,
    -1,
    (0, 2),
    np.s_[:, ::-1],
    np.s_[:, -1:-3:-1],
    np.s_[None, ..., None],
    np.s_[..., None, :],
    np.s_[:, 1:99],
    np.s_[np.int64(1) :],
    [1, 0],
    ([1, 0], [0, 2]),
    np.array([True, False]),
]


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_indexing_matches_numpy(key):
    source = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x = leaf(source)
    y = x[key]
    train(y)
    same(y.d, source[key])
    mask = np.zeros_like(source)
    mask[key] = 1
    same(x.g, mask)
    same(arr(source)[key].data, source[key])


def test_indexing_by_variable_and_out_of_range():
    x = var([[1, 2], [3, 4]])
    same(value(x[var([1, 1, 0])]), [[3, 4], [3, 4], [1, 2]])
    with pytest.raises(IndexError, match="index 2 is out of range for axis 0"):
        x[2]


def test_ndarray_slices_are_copies_and_setitem_is_in_place():
    a = arr([1, 2, 3])
    a[0:2].data[0] = 9
    a[1:] = 7
    same(a.data, [1, 7, 7])


def test_variable_setitem_is_a_differentiable_graph_step():
    x, patch = leaf([1, 2, 3]), leaf([10])
    y = x * 2
    y[1:2] = patch
    train(y * var([1, 2, 3]))
    same(y.d, [2, 10, 6])
    same(x.g, [2, 0, 6])
    same(patch.g, [2])
    with nn.auto_forward():
        z = var([1, 2])
        z[0] = 5
        same(z.d, [5, 2])


def test_division_by_zero_follows_the_kind_of_number():
    with np.errstate(divide="ignore"):
        same(value(var([1]) / np.float32(0)), [INF])
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        var([1]) / 0
