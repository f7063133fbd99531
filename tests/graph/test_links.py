"""Cutting, splicing and reshaping graphs."""

import gc

import pytest

import nnabla as nn
import nnabla.functions as F
from shortcuts import (
    leaf,
    same,
    trace,
    train,
    value,
    var,
)


@pytest.mark.parametrize("method", ["get_unlinked_variable", "unlinked"])
def test_unlinked_shares_buffers_but_not_the_graph(method):
    x = leaf([1])
    h = x * 2
    cut = getattr(h, method)()
    y = cut * 3
    assert cut.parent is None and cut.need_grad and not h.get_unlinked_variable(need_grad=False).need_grad
    h.forward()
    cut.grad.zero()
    assert trace(y.forward) == ["MulScalar"]
    y.backward()
    same(y.d, [6])
    same(h.g, [3])
    same(x.g, [0])
    h.backward(grad=None)
    same(x.g, [6])


def test_rewire_on_splices_two_graphs():
    x, socket = leaf([1]), nn.Variable((1,), need_grad=True)
    y = socket * 3
    socket.rewire_on(x * 2)
    train(y)
    same(y.d, [6])
    same(x.g, [6])
    socket.rewire_on(x * 5)
    same(value(y), [15])
    with pytest.raises(RuntimeError, match=r"var must have shape \(1,\)"):
        socket.rewire_on(var([1, 2]) * 1)


def test_reshape_shares_data_by_default():
    x = leaf([1, 2, 3, 4])
    shared, copied = x.reshape((2, -1)), F.reshape(x, (2, 2), inplace=False)
    same(shared.d, [[1, 2], [3, 4]])
    copied.forward()
    train(shared)
    same(x.g, [1, 1, 1, 1])
    shared.d[0, 0] = 9
    same(x.d, [9, 2, 3, 4])
    same(copied.d, [[1, 2], [3, 4]])


def test_unlinked_reshape_shares_data_and_gradient():
    x = leaf([1, 2, 3, 4])
    y = x.reshape((2, 2), unlink=True)
    y.d, y.g = 5, 3
    assert y.parent is None and y.need_grad
    same(x.d, [5] * 4)
    same(x.g, [3] * 4)


def test_clearing_never_reaches_a_leaf_through_a_reshape():
    x = leaf([1, 2, 3, 4])
    y = F.exp(x.reshape((2, 2)).reshape((4,))) * 2
    y.forward(clear_buffer=True)
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    same(x.d, [1, 2, 3, 4])


def test_reset_shape_sets_the_graph_up_again():
    x = var([[1, 2]])
    y = F.sum(F.affine(x, var([[1, 1], [1, 1]])), axis=1)
    y.forward()
    with pytest.raises(RuntimeError, match="pass force=True"):
        x.reset_shape((3, 2))
    x.reset_shape((3, 2), force=True)
    x.d = 1
    same(value(y), [4, 4, 4])


def test_dropped_graphs_let_go_of_their_inputs():
    x = var([1])
    y = x + 1
    assert x.function_references == [y.parent]
    del y
    gc.collect()
    assert x.function_references == []


def test_deep_graphs_need_no_python_recursion():
    x = y = leaf([1])
    for _ in range(3000):
        y = y + 1
    train(y)
    same(y.d, [3001])
    same(x.g, [1])
