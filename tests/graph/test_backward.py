"""Where gradients go, and what they start from."""

import numpy as np
import pytest

import nnabla.functions as F
from shortcuts import arr, leaf, same, train, value, var


def test_need_grad_is_inherited():
    assert (leaf([1]) + var([1])).need_grad is True and (var([1]) * 2).need_grad is False


@pytest.mark.parametrize("after_forward", [False, True])
def test_need_grad_false_stops_backward_in_a_built_graph(after_forward):
    x, w = leaf([1]), leaf([5])
    h = x * 2
    y = h * w
    if after_forward:
        y.forward()
    h.need_grad = False
    if not after_forward:
        y.forward()
    y.backward()
    same(y.d, [10])
    same(x.g, [0])
    same(w.g, [2])


def test_need_grad_true_spreads_at_the_next_forward():
    x = var([1])
    y = x * 2 * 3
    x.need_grad = True
    x.grad.zero()
    train(y)
    same(x.g, [6])


def test_need_grad_true_on_an_intermediate():
    h = (var([1]) * 2).apply(need_grad=True)
    train(h * 3)
    same(h.g, [3])


def test_need_grad_false_on_the_root_does_not_stop_its_own_backward():
    x = leaf([1])
    train((x * 2).apply(need_grad=False))
    same(x.g, [2])


def test_leaves_accumulate_and_intermediates_start_afresh():
    x = leaf([1])
    h = x * 2
    y = h * 3 + h
    y.forward()
    x.g, h.g = 100, 100
    y.backward()
    y.backward()
    same(x.g, [116])
    same(h.g, [4])


def test_one_variable_in_two_input_slots():
    x = leaf([3])
    train(x * x + x.get_unlinked_variable() * x)
    same(x.g, [12])


@pytest.mark.parametrize(
    "seed, want",
    [
        (lambda: 3, [6, 6]),
        (lambda: np.array([1.0, 2.0]), [2, 4]),
        (lambda: arr([1, 2]), [2, 4]),
        (lambda: None, [14, 14]),
    ],
)
def test_backward_seed_leaves_the_roots_gradient_alone(seed, want):
    x = leaf([1, 2])
    y = x * 2
    y.forward()
    y.g = 7
    y.backward(seed())
    same(x.g, want)
    same(y.g, [7, 7])


def test_an_ndarray_seed_survives_clear_buffer():
    y, seed = leaf([1, 2]) * 2, arr([1, 2])
    y.forward()
    y.backward(seed, clear_buffer=True)
    same(seed.data, [1, 2])


def test_unused_outputs_contribute_nothing():
    x = leaf([1, 2])
    first, second = F.split(x)
    second.g = 50
    train(first * 2)
    train(first)
    same(x.g, [3, 0])
    same(second.d, 2)


def test_gradient_conventions():
    a, b = leaf([1]), leaf([1])
    train(F.maximum2(a, b) + 10 * F.minimum2(a, b))
    same(np.r_[a.g, b.g], [0, 11])
    x = leaf([-1, 0, 0.5, 1, 2])
    train(F.clip_by_value(x, 0, 1))
    same(x.g, [0, 0, 1, 0, 0])
    x = leaf([1, 1])
    train(F.max(x))
    same(x.g, [1, 0])
    x = leaf([0])
    train(F.abs(x) + 10 * F.relu(x))
    same(x.g, [1])


@pytest.mark.parametrize("name", ["round", "floor", "ceil", "sign"])
def test_rounding_passes_the_gradient_straight_through(name):
    x = leaf([0.4, -2.2])
    train(getattr(F, name)(x))
    same(x.g, [1, 1])


def test_value_conventions():
    same(value(F.round(var([0.5, 1.5, 2.5, -0.5]))), [1, 2, 3, -1])
    same(value(F.sign(var([0, 2, -2]))), [1, 1, -1])
    same(value(F.where(var([1, 0]), var([[1, 2], [3, 4]]), var([[5, 6], [7, 8]]))), [[1, 2], [7, 8]])
    same(value(F.softmax_cross_entropy(var([[0, 0], [0, 0]]), var([[-1], [1]]))), [[0], [np.log(2)]])
    same(value(F.one_hot(var([[1.7], [-1]]), (3,))), [[0, 1, 0], [0, 0, 1]])
    assert F.concatenate(var([[1]]), var([[2]])).shape == (1, 2)
    assert [p.shape for p in F.split(var(np.ones((2, 3))), axis=1)] == [(2,)] * 3
