"""Short ways to make variables, run them and compare the results."""

import re

import numpy as np
import pytest

import nbla as nn

NAN, INF = float("nan"), float("inf")


def var(values, need_grad=None):
    return nn.Variable.from_numpy_array(np.array(values, np.float32), need_grad=need_grad)


def leaf(values):
    """A variable that wants a gradient, with that gradient zeroed."""
    variable = var(values, need_grad=True)
    variable.grad.zero()
    return variable


def ints(values):
    return nn.Variable.from_numpy_array(np.array(values, np.int32))


def ones(*shape):
    return var(np.ones(shape))


def arr(values):
    return nn.NdArray.from_numpy_array(np.array(values, np.float32))


def count(*shape):
    return np.arange(1, 1 + int(np.prod(shape)), dtype=np.float32).reshape(shape)


def noise(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def value(y, **options):
    y.forward(**options)
    return y.d.copy()


def train(y):
    y.forward()
    y.backward()


def value_and_grad(function, values):
    x = leaf(values)
    y = function(x)
    train(y)
    return y.d.copy(), x.g.copy()


def trace(run, **options):
    """The names of the functions that a forward or backward call reaches, in order."""
    names = []
    run(function_pre_hook=lambda f: names.append(f.name), **options)
    return names


def solver_for(solver, **parameters):
    solver.set_parameters(parameters)
    return solver


def same(got, want, rtol=1e-5, atol=1e-6):
    """The same shape, close values, and NaN in the same places."""
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)


def refuses(function, good, bad, naming=None):
    """``function(good)`` works, and ``function(bad)`` raises an error whose message has ``naming``."""
    function(good)
    pattern = None if naming is None else rf"(?<!\d){re.escape(str(naming))}(?!\d)"
    with pytest.raises((RuntimeError, ValueError, IndexError, TypeError), match=pattern):
        function(bad)
