"""Memory that was given up, deep graphs, and what an exception leaves behind."""

import gc

import numpy as np

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from shortcuts import (
    leaf,
    ones,
    same,
    value,
    value_and_grad,
    var,
)

# Buffers that have been given up


def test_cleared_buffer_used_by_second_backward():
    a = np.array([0.5, 1.0])
    x = leaf(a)
    y = F.sum(F.sin(F.exp(x)))
    y.forward()
    y.backward(clear_buffer=True)
    want = np.cos(np.exp(a)) * np.exp(a)
    same(x.g, want, rtol=1e-4)
    x.grad.zero()
    y.backward(clear_buffer=True)
    same(x.g, want, rtol=1e-4)


def test_cleared_buffer_read_by_the_user():
    hidden = F.tanh(ones(3))
    y = F.sin(F.exp(hidden))
    y.forward(clear_buffer=True)
    same(y.d, np.sin(np.exp(np.tanh(np.ones(3)))))
    same(hidden.d, np.tanh(np.ones(3)))


def test_view_is_safe_after_variable_is_freed():
    y = ones(1000) * 2
    y.forward()
    view = y.d
    del y
    gc.collect()
    for _ in range(20):
        value(ones(1000) * 7)
    same(view, np.full(1000, 2))


def test_view_is_safe_after_array_is_cleared():
    x = var(np.full(1000, 2))
    view = x.d
    x.data.clear()
    for _ in range(20):
        value(ones(1000) * 7)
    same(view, np.full(1000, 2))


# Size and depth


def test_deep_graph_in_nn_grad():
    x = h = leaf([1])
    for _ in range(3000):
        h = h + 1
    same(value(nn.grad([h], [x])[0]), [1])


def test_sizes_past_32_bits_in_reshape():
    """Shapes only: building a graph allocates no data."""
    assert F.reshape(nn.Variable((2**16, 2**16)), (-1, 2)).shape == (2**31, 2)


def test_no_state_is_left_behind_by_an_exception_in_a_scope():
    try:
        with nn.parameter_scope("outer"), nn.auto_forward(), nn.no_grad():
            raise KeyError("stop")
    except KeyError:
        pass
    assert not nn.get_auto_forward()
    assert PF.affine(ones(2, 4), 3, name="fc").need_grad
    assert sorted(nn.get_parameters()) == ["fc/affine/W", "fc/affine/b"]


def test_memory_does_not_grow_when_graphs_are_rebuilt():
    def steps(number):
        for _ in range(number):
            value_and_grad(lambda x: F.sum(F.tanh(x)), np.ones((256, 1024)))
        use = nn._core.memory_use()
        return use["live"] + use["cached"]

    assert steps(3) >= steps(30)
