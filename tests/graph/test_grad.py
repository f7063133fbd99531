"""nn.grad, no_grad and recompute."""

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from nnabla.parameter import get_parameter
from shortcuts import arr, leaf, same, value, var


def test_recompute_replays_randomness():
    x = leaf(np.ones(64))
    with nn.recompute():
        h = F.dropout(x, 0.5)
    y = h * h
    assert h.recompute and not y.recompute
    y.forward(clear_no_need_grad=True)
    y.backward()
    same(x.g, 2 * y.d)


def test_recompute_does_not_repeat_the_statistics_update():
    y = F.sin(PF.batch_normalization(var([[1], [3]])).apply(recompute=True))
    y.forward(clear_no_need_grad=True)
    y.backward()
    same(get_parameter("bn/mean").d, [[0.2]])


def test_no_grad_in_a_static_graph_only_freezes_parameters():
    with nn.no_grad():
        frozen, live = PF.affine(var([[1]]), 1), leaf([1]) * 2
    assert not frozen.need_grad and frozen.parent is not None and live.need_grad
    assert list(nn.get_parameters()) == ["affine/W", "affine/b"]


def test_no_grad_with_auto_forward_records_nothing():
    with nn.no_grad(), nn.auto_forward():
        y = leaf([1]) * 2
    assert y.parent is None and not y.need_grad
    same(y.d, [2])


def test_variable_no_grad_returns_a_frozen_graph():
    y = PF.affine(var([[2]]), 1, w_init=np.array([[3.0]]))
    frozen = y.no_grad()
    assert y.need_grad and not frozen.need_grad
    same(value(frozen), [[6]])


def test_nn_grad_builds_a_differentiable_graph():
    x = leaf([2, 3])
    y = x**3
    slopes = nn.grad(y, x)
    assert isinstance(slopes, list) and y.persistent
    same(value(slopes[0]), [12, 27])
    same(y.d, [8, 27])
    same(x.g, [0, 0])
    same(value(nn.grad(slopes, [x])[0]), [12, 18])
    slopes[0].backward()
    same(x.g, [12, 18])


@pytest.mark.parametrize("seed", [lambda: 2.0, lambda: np.array([2.0]), lambda: arr([2]), lambda: var([2])])
def test_nn_grad_options(seed):
    x = leaf([2])
    y = x**3
    (slope,) = nn.grad([y], [x], grad_outputs=[seed()], persistent_outputs=[False], bind_grad_output=True)
    slope.forward()
    same(x.g, [24])
    assert not y.persistent


def test_nn_grad_targets():
    x, frozen, unrelated = leaf([2]), var([1]), leaf([1])
    h = x * 2
    y = h * h * frozen * F.greater_scalar(x, 0)
    slopes = nn.grad([y], [h, x, frozen, unrelated])
    nn.forward_all(slopes)
    same(np.r_[slopes[0].d, slopes[1].d], [8, 16])
    assert not slopes[2].d.any() and not slopes[3].d.any()


def test_nn_grad_of_a_registered_parameter_under_auto_forward():
    with nn.auto_forward():
        y = PF.affine(var([[3]]), 1, with_bias=False)
        same(nn.grad([y], list(nn.get_parameters().values()))[0].d, [[3]])


def test_nn_grad_sees_flags_and_shapes_set_since_the_graph_was_built():
    x = var([1, 2])
    y = F.mean(x * x * 3)
    x.need_grad = True
    x.reset_shape((3,), force=True)
    x.d = np.array([1, 2, 3])
    same(value(nn.grad(y, x)[0]), [2, 4, 6])


def test_a_gradient_graph_refuses_a_new_shape():
    x = leaf([1, 2])
    (slope,) = nn.grad(F.mean(x * x), x)
    x.reset_shape((1,), force=True)
    with pytest.raises(RuntimeError, match=r"from \(2,\) to \(1,\).*Call nn.grad again"):
        slope.forward()


@pytest.mark.parametrize(
    "result, error, message",
    [(lambda: var([1, 2, 3]), RuntimeError, r"shape \(1,\), got \(3,\)"), (lambda: 3, TypeError, "got 3")],
)
def test_a_users_rule_must_give_a_gradient_that_fits(monkeypatch, result, error, message):
    monkeypatch.setitem(nn.backward_functions.registry, "Exp", lambda *_: result())
    x = leaf([1])
    with pytest.raises(error, match=f"the rule for Exp .*{message}"):
        nn.grad(F.exp(x), x)


def test_a_users_rule_gets_the_arguments_and_is_differentiated_in_turn(monkeypatch):
    def rule(gradients, inputs, input_shapes, outputs, output_shapes, val, inplace):
        assert input_shapes == output_shapes == [(2,)]
        return gradients[0] * F.sin(inputs[0] + val)

    monkeypatch.setitem(nn.backward_functions.registry, "PowScalar", rule)
    x = leaf([1, 2])
    (slope,) = nn.grad(x**3, x)
    same(value(slope), np.sin([4, 5]))
    same(value(nn.grad(slope, x)[0]), np.cos([4, 5]))
