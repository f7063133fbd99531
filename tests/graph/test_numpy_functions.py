"""NumPy's functions on a Variable or an NdArray give the right value, or raise."""

import numpy as np
import pytest

import nbla as nn
from shortcuts import arr, noise, same, value, var

X = noise(2, 3)
pytestmark = pytest.mark.parametrize("make", [var, arr])


def values_of(result):
    return value(result) if isinstance(result, nn.Variable) else result.data


def test_sizes(make):
    x = make(X)
    assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, 1)) == ((2, 3), 2, 6, 3)


@pytest.mark.parametrize("function", [np.sum, np.mean])
@pytest.mark.parametrize("options", [{}, {"axis": -1}, {"axis": (0, 1), "keepdims": True}, {"axis": ()}])
def test_sums_and_means(make, function, options):
    same(values_of(function(make(X), **options)), function(X, **options))


REFUSED = [np.max, np.argmax, np.argsort, np.prod, np.cumsum, np.std, np.median, np.any, np.count_nonzero]
REFUSED += [np.transpose, np.squeeze, np.unique, np.zeros_like, np.exp, np.linalg.norm]
REFUSED += [lambda x: np.dot(x, x), lambda x: np.stack([x, x]), lambda x: np.where(x, 1, 0)]
REFUSED += [lambda x: np.array_equal(X, x)]


@pytest.mark.parametrize("function", REFUSED)
def test_the_rest_raise(make, function):
    with pytest.raises(TypeError, match=r"takes no Variable or NdArray|does not support ufuncs"):
        function(make(X))


def test_other_options_raise(make):
    with pytest.raises(TypeError, match="unexpected keyword argument 'dtype'"):
        np.sum(make(X), dtype=int)


@pytest.mark.parametrize("function", [np.ndarray.mean, lambda held: held + X, lambda held: held > 0])
def test_the_placeholder_of_asarray_has_no_arithmetic(make, function):
    with pytest.raises(TypeError, match="_NoValues"):
        function(np.asarray(make(X)))


def test_in_a_list_they_stay_objects(make):
    items = [make(X), make(2 * X)]
    same(values_of(np.sum(items)), 3 * X)
    for held in (np.array(items), np.asarray(items), np.array(items, object)):
        assert held.shape == (2,) and held[1] is items[1]
    table = np.empty(2, object)
    table[:] = items[0]
    assert table[1] is items[0]
