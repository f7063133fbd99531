"""A program that builds a new graph for each batch shares plans between the graphs of one form."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import _core
from shortcuts import noise

UNSHARED_GRAPHS = 16


def network(x, scale=1.0, activation=F.tanh, swap=False):
    hidden = activation(PF.affine(x, 6, base_axis=2, name="hidden")) * scale
    other = F.dropout(PF.affine(x, 6, base_axis=2, name="other"), seed=5)
    difference = other - hidden if swap else hidden - other
    return F.mean(F.exp(PF.affine(difference, 3, base_axis=2, name="out")))


def step(length, mode="auto", clear=(True, True), dtype=np.float32, **options):
    """The loss and all gradients of a new graph."""
    nn.set_plan_mode(mode)
    loss = network(nn.Variable.from_numpy_array((3 * noise(2, length, 4)).astype(dtype)), **options)
    for parameter in nn.get_parameters().values():
        parameter.grad.zero()
    loss.forward(clear_no_need_grad=clear[0])
    loss.backward(clear_buffer=clear[1])
    return np.concatenate([loss.d.ravel(), *(p.g.ravel() for p in nn.get_parameters().values())])


def plans_made_by(action):
    before = _core.plans_made()
    action()
    return _core.plans_made() - before


@pytest.fixture
def in_a_loop():
    assert plans_made_by(lambda: [step(1) for _ in range(UNSHARED_GRAPHS)]) == 0


@pytest.mark.parametrize("clear, plans", [((True, True), 1), ((False, False), 2), ((False, True), 2)])
def test_each_length_is_planned_once_when_it_comes_again(in_a_loop, clear, plans):
    lengths = range(2, 50)
    counts = [plans_made_by(lambda: [step(n, clear=clear) for n in lengths]) for _ in range(3)]
    assert counts == [0, plans * len(lengths), 0]
    for length in lengths[::20]:
        np.testing.assert_array_equal(step(length, clear=clear), step(length, "always", clear=clear))


def test_graphs_that_differ_in_anything_get_their_own_results(in_a_loop):
    variants = [{}, {"scale": 2.0}, {"activation": F.sin}, {"swap": True}, {"dtype": np.int32}]
    variants += [{"clear": (True, False)}, {"clear": (False, False)}]
    for _ in range(5):
        for options in variants:
            np.testing.assert_allclose(step(7, **options), step(7, "off", **options), rtol=1e-4, atol=1e-6)
        for parameter in nn.get_parameters().values():
            parameter.d *= 0.9


def test_two_graphs_of_one_form_may_be_between_their_passes_at_once(in_a_loop):
    def gradients(mode):
        nn.set_plan_mode(mode)
        inputs = [nn.Variable.from_numpy_array(noise(2, 3, 4) + k, need_grad=True) for k in range(4)]
        losses = [network(x) for x in inputs]
        for x, loss in zip(inputs, losses, strict=True):
            x.grad.zero()
            loss.forward(clear_no_need_grad=True)
        for loss in losses:
            loss.backward(clear_buffer=True)
        return [x.g for x in inputs]

    assert plans_made_by(lambda: gradients("auto")) == 1
    np.testing.assert_allclose(gradients("auto"), gradients("off"), rtol=1e-4, atol=1e-6)


def test_a_habit_that_defeats_the_plan_is_learned_across_graphs(in_a_loop):
    assert plans_made_by(lambda: [step(5, clear=(True, False)) for _ in range(6)]) == 3
    assert plans_made_by(lambda: [step(5, clear=(True, False)) for _ in range(6)]) == 0


def test_new_parameters_start_with_no_plans(in_a_loop):
    nn.clear_parameters()
    assert plans_made_by(lambda: [step(1) for _ in range(UNSHARED_GRAPHS)]) == 0


def test_plans_beyond_the_limit_are_dropped():
    nn.set_plan_mode("auto")
    w = nn.Variable((2,), need_grad=True)

    def plans_for(scale, times):
        return plans_made_by(lambda: [(w * scale).forward() for _ in range(times)])

    plans_for(0, UNSHARED_GRAPHS)
    assert sum(plans_for(scale, 2) for scale in range(2, 1102)) == 1100
    assert (plans_for(1100, 10), plans_for(2, 10)) == (0, 1)
