"""Work on gradients that waits for the update gives the same bits as work that is done at once."""

import itertools

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S

STEPS = {
    "decay": lambda solver: solver.weight_decay(0.3),
    "scale": lambda solver: solver.scale_grad(0.7),
    "clip": lambda solver: solver.clip_grad_by_norm(20),
}


def parameter(seed, size=9001):
    rng = np.random.RandomState(seed)
    w = nn.Variable.from_numpy_array(rng.randn(size).astype(np.float32), need_grad=True)
    w.g = rng.randn(size).astype(np.float32)
    return w


def solver_of(rule, *parameters):
    solver = rule(0.1)
    solver.set_parameters({str(i): w for i, w in enumerate(parameters)})
    return solver


def outcome(program, parameters, at_once):
    # Nothing can wait on an array of which the program holds a view.
    views = [w.g for w in parameters if at_once]
    program()
    del views
    return [array.tobytes() for w in parameters for array in (w.d, w.g)]


@pytest.mark.parametrize("rule", [S.Sgd, S.Momentum, S.Adam, S.AdamW, S.Lars, S.Lamb])
def test_any_order_of_steps(rule):
    def run(names, at_once):
        parameters = [parameter(1), parameter(2, 5)]
        solver = solver_of(rule, *parameters)

        def program():
            for name in names:
                STEPS[name](solver)
            solver.update()

        return outcome(program, parameters, at_once)

    for names in [*itertools.product(STEPS, repeat=3), ["decay"], ["scale"] * 6]:
        assert run(names, at_once=False) == run(names, at_once=True), names


def test_the_gradient_shows_the_decay_before_and_after_the_update():
    for updates in (False, True):
        w = parameter(1)
        data, gradient = w.d.copy(), w.g.copy()
        solver = solver_of(S.Sgd, w)
        solver.weight_decay(0.5)
        if updates:
            solver.update()
        np.testing.assert_allclose(w.g, gradient + 0.5 * data, atol=1e-6)
        np.testing.assert_allclose(w.d, data - updates * 0.1 * (gradient + 0.5 * data), atol=1e-6)


def test_decay_is_of_the_weights_as_they_were():
    w = parameter(1)
    data, gradient = w.d.copy(), w.g.copy()
    solver = solver_of(S.Sgd, w)
    solver.weight_decay(0.5)
    w.d[:] = 2
    solver.update()
    np.testing.assert_allclose(w.d, 2 - 0.1 * (gradient + 0.5 * data), atol=1e-6)


@pytest.mark.parametrize("shared", [("data",), ("grad",), ("data", "grad")])
def test_parameters_that_share_arrays(shared):
    def run(at_once):
        first, second = parameter(1), parameter(2)
        for name in shared:
            setattr(second, name, getattr(first, name))
        solver = solver_of(S.Momentum, first, second)
        steps = (STEPS["scale"], STEPS["decay"], S.Solver.update)
        return outcome(lambda: [step(solver) for step in steps], [first, second], at_once)

    assert run(at_once=False) == run(at_once=True)


def test_a_copy_of_the_gradient_keeps_its_values():
    w = parameter(1)
    gradient = w.g.copy()
    kept = F.identity(w.grad)
    solver = solver_of(S.Sgd, w)
    solver.scale_grad(2)
    solver.update()
    np.testing.assert_array_equal(kept.data, gradient)
    np.testing.assert_array_equal(w.g, 2 * gradient)


def test_a_waiting_gradient_can_be_the_input_of_a_graph():
    w = parameter(1)
    gradient = w.g.copy()
    x, factor = nn.Variable(w.shape), parameter(2)
    x.data = w.grad
    solver_of(S.Sgd, w).scale_grad(2)
    y = F.sum(x * factor)
    y.forward()
    factor.grad.zero()
    y.backward()
    np.testing.assert_array_equal(factor.g, 2 * gradient)
