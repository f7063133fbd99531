"""Reading what a pass has dropped gives the value that it had, or raises."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from nbla.utils.inspection import NanInfTracer
from shortcuts import arr, leaf, noise, same, solver_for, var

X = noise(2, 3)


@pytest.fixture(autouse=True, params=["off", "always"])
def plan_mode(request):
    nn.set_plan_mode(request.param)


def raises():
    return pytest.raises(RuntimeError, match=r"read after it was cleared.*persistent")


def step(loss):
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)


@pytest.mark.parametrize("run", [step, lambda y: y.forward(clear_buffer=True)], ids=["training", "inference"])
def test_a_value_is_computed_again(run):
    hidden = F.tanh(leaf(X) * 2).reshape((6,))
    run(F.sum(F.exp(hidden + 1)))
    assert hidden.data.clear_called
    same(hidden.d, np.tanh(2 * X).ravel())


def test_it_has_the_same_random_draw():
    dropped = F.dropout(var(np.ones(100)))
    y = dropped * 2 + 1
    y.forward(clear_buffer=True)
    assert dropped.data.clear_called
    same(dropped.d * 2 + 1, y.d)


def test_it_raises_once_the_weights_have_changed_but_terms_of_the_loss_are_kept():
    w = leaf(X)
    hidden = w * 2
    scalar, single = F.sum(hidden), F.mean(hidden, keepdims=True)
    step((scalar + single) * 3)
    solver_for(S.Sgd(1), w=w).update()
    same(scalar.d, 2 * X.sum())
    same(single.d, [[2 * X.mean()]])
    with raises():
        _ = hidden.d


def test_a_later_pass_through_its_source_does_not_stand_in():
    x = var(X)
    source = x * 2
    hidden = F.tanh(source)
    y = hidden + 1
    y.forward(clear_buffer=True)
    x.d = -X
    other = source + 1
    nn.forward_all([other], clear_buffer=True)
    source.data.clear()
    with raises():
        _ = hidden.d


def test_other_reads_raise():
    hidden = leaf(X) * 2
    step(F.sum(hidden + 1))
    for read in (lambda: hidden.g, lambda: hidden.data.get_data("r"), lambda: hidden.data + 1):
        with raises():
            read()
    with raises():
        (hidden.get_unlinked_variable() + 1).forward()


def test_a_cleared_array_can_be_written():
    array = arr([1, 2])
    array.clear()
    array.get_data("w")[...] = 3
    same(array.data, [3, 3])
    array.clear()
    assert array.data_ptr(np.float32, write_only=True)
    array.clear()
    array.data = np.float32([4, 5])
    same(array.data, [4, 5])


def test_a_solver_refuses_cleared_weights():
    w = leaf([1, 2])
    w.g = 1
    w.data.clear()
    with raises():
        solver_for(S.Sgd(1), w=w).update()


def test_a_tracer_reads_nothing_that_was_dropped():
    x, tracer = leaf(X), NanInfTracer()
    loss = F.sum(F.tanh(x * 2 + var(X) * 3) + 1)
    for _ in range(2):
        x.grad.zero()
        with tracer.trace():
            loss.forward(clear_no_need_grad=True, function_post_hook=tracer.forward_post_hook)
            loss.backward(clear_buffer=True, function_post_hook=tracer.backward_post_hook)
    same(x.g, 2 * (1 - np.tanh(5 * X) ** 2))
