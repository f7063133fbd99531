"""Each update rule against its formula in NumPy, and what all solvers share."""

import inspect
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

import nbla as nn
import nbla.solvers as S
from shortcuts import INF, NAN, arr, leaf, noise, same, solver_for

# A reference takes the arguments `a` (with the step number t, the fused decay, and the learning rate over
# the first one), the states `s` and the parameter with its gradient. It gives what the parameter loses.


def average(s, name, sample, decay):
    s[name] = decay * s[name] + (1 - decay) * sample
    return s[name]


def unbiased(a):
    return a.alpha * np.sqrt(1 - a.beta2**a.t) / (1 - a.beta1**a.t)


def momentum(a, s, w, g):
    s["m"] = a.momentum * s["m"] + a.lr * g
    return s["m"] + a.schedule * a.decay_rate * w


def nesterov(a, s, w, g):
    before = s["m"]
    s["m"] = a.momentum * before - a.lr * g
    return a.momentum * before - (1 + a.momentum) * s["m"]


def lars(a, s, w, g):
    length, size = np.linalg.norm(w), np.linalg.norm(g) + a.decay_rate * np.linalg.norm(w)
    trust = 1 if length < a.eps else a.coefficient * length / (size + a.eps * (size < a.eps))
    s["v"] = a.momentum * s["v"] + a.lr * trust * (g + a.decay_rate * w)
    return s["v"]


def adadelta(a, s, w, g):
    delta = g * np.sqrt((s["e_sqr_delta"] + a.eps) / (average(s, "e_sqr_grad", g**2, a.decay) + a.eps))
    average(s, "e_sqr_delta", delta**2, a.decay)
    return a.lr * delta


def adagrad(a, s, w, g):
    s["v"] = s["v"] + g**2
    return a.lr * g / (np.sqrt(s["v"]) + a.eps)


def rmsprop(a, s, w, g):
    return a.lr * g / (np.sqrt(average(s, "v", g**2, a.decay)) + a.eps)


def graves(a, s, w, g):
    variance = average(s, "n", g**2, a.decay) - average(s, "g", g, a.decay) ** 2
    s["d"] = a.momentum * s["d"] - a.lr * g / np.sqrt(variance + a.eps)
    return -s["d"]


def adam(a, s, w, g):
    rate = unbiased(a) / (np.sqrt(average(s, "var", g**2, a.beta2)) + a.eps)
    if hasattr(a, "gamma"):
        final = a.final_lr * a.schedule
        rate = np.clip(rate, final * (1 - 1 / (a.gamma * a.t + 1)), final * (1 + 1 / (a.gamma * a.t)))
    return rate * average(s, "mean", g, a.beta1) + a.schedule * a.decay_rate * w


def amsgrad(a, s, w, g):
    s["v_hat"] = np.maximum(s["v_hat"], average(s, "v", g**2, a.beta2))
    rate = (unbiased(a) if a.bias_correction else a.alpha) / (np.sqrt(s["v_hat"]) + a.eps)
    if hasattr(a, "gamma"):
        final = a.final_lr * a.schedule
        rate = np.clip(rate, final * (1 - 1 / (a.gamma * a.t + 1)), final * (1 + 1 / (a.gamma * a.t)))
    return rate * average(s, "m", g, a.beta1)


def adamax(a, s, w, g):
    s["u"] = np.maximum(a.beta2 * s["u"], abs(g))
    return a.alpha / (1 - a.beta1**a.t) * average(s, "m", g, a.beta1) / (s["u"] + a.eps)


def adabelief(a, s, w, g):
    mean = average(s, "mean", g, a.beta1)
    variance = average(s, "var", (g - mean) ** 2, a.beta2)
    kept = "s_max" if a.amsgrad else "var"
    s[kept] = np.maximum(s[kept], variance) + a.eps
    step = mean / (1 - a.beta1**a.t) / (np.sqrt(s[kept] / (1 - a.beta2**a.t)) + a.eps)
    if a.rectify:
        last = 2 / (1 - a.beta2) - 1
        now = last - 2 * a.t * a.beta2**a.t / (1 - a.beta2**a.t)
        ratio = (now - 4) * (now - 2) * last / ((last - 4) * (last - 2) * now)
        step = step * np.sqrt(ratio) if now > 4 else mean
    return a.alpha * step + (1 if a.fixed_decay else a.alpha) * a.decay_rate * w


def lamb(a, s, w, g):
    mean, variance = average(s, "mean", g, a.beta1), average(s, "var", g**2, a.beta2)
    if a.bias_correction:
        mean, variance = mean / (1 - a.beta1**a.t), variance / (1 - a.beta2**a.t)
    r = mean / (np.sqrt(variance) + a.eps) + a.decay_rate * w
    length = np.linalg.norm(r)
    return a.eta * r * (np.clip(np.linalg.norm(w), a.gamma_l, a.gamma_u) / length if length > a.eps else 1)


def lion(a, s, w, g):
    direction = np.sign(a.beta1 * s["m"] + (1 - a.beta1) * g)
    average(s, "m", g, a.beta2)
    return a.lr * (direction + a.decay_rate * w)


ADAM = {"alpha": 0.05, "beta1": 0.7, "beta2": 0.9, "eps": 0.01}
BOUND = ADAM | {"final_lr": 0.02, "gamma": 0.9}
CASES = {
    "Sgd": (lambda a, s, w, g: a.lr * g, {"lr": 0.1}),
    "SgdW": (momentum, {"lr": 0.1, "momentum": 0.7, "wd": 0.2}),
    "Momentum": (momentum, {"lr": 0.1, "momentum": 0.7}),
    "Nesterov": (nesterov, {"lr": 0.1, "momentum": 0.7}),
    "Lars": (lars, {"lr": 0.1, "coefficient": 0.3, "eps": 0.5}),
    "Adadelta": (adadelta, {"decay": 0.6, "eps": 0.01}),
    "Adagrad": (adagrad, {"lr": 0.1, "eps": 0.01}),
    "RMSprop": (rmsprop, {"lr": 0.1, "decay": 0.6, "eps": 0.01}),
    "RMSpropGraves": (graves, {"lr": 0.1, "decay": 0.6, "eps": 0.01}),
    "Adam": (adam, ADAM),
    "AdamW": (adam, ADAM | {"wd": 0.2}),
    "AdaBound": (adam, BOUND),
    "Adamax": (adamax, ADAM),
    "AMSGRAD": (amsgrad, ADAM),
    "AMSGRAD-unbiased": (amsgrad, ADAM | {"bias_correction": True}),
    "AMSBound": (amsgrad, BOUND),
    "AMSBound-unbiased": (amsgrad, BOUND | {"bias_correction": True}),
    "AdaBelief": (adabelief, ADAM | {"wd": 0.2}),
    "AdaBelief-amsgrad": (adabelief, ADAM | {"wd": 0.2, "amsgrad": True, "weight_decouple": True}),
    "AdaBelief-rectify": (adabelief, ADAM | {"rectify": True, "weight_decouple": True, "fixed_decay": True}),
    "Lamb": (lamb, {"eta": 0.1, "gamma_l": 0.5, "eps": 0.01}),
    "Lamb-unbiased": (lamb, {"eta": 0.1, "beta2": 0.9, "bias_correction": True}),
    "Lion": (lion, {"lr": 0.1, "beta1": 0.7, "beta2": 0.9}),
}
SHAPES = {"long": (3, 3001), "short": (5,), "scalar": (), "empty": (0, 2)}
DECAY = 0.125


def make(name):
    return getattr(S, name.split("-")[0])(**CASES[name][1])


def test_every_solver_has_a_case():
    assert {name.split("-")[0] for name in CASES} == set(nn.solvers._factories.__all__)


@pytest.mark.parametrize("name", CASES)
def test_rule(name, backend):
    weights = {key: noise(*shape).astype(float) * (key != "short") for key, shape in SHAPES.items()}
    states = {key: defaultdict(float) for key in SHAPES}
    parameters = {key: leaf(w) for key, w in weights.items()}
    solver = solver_for(make(name), **parameters)
    first_rate, fused = solver.learning_rate(), solver.weight_decay_is_fused()
    for t in range(1, 8):
        solver.set_learning_rate(first_rate / t)
        decays = t % 2 == 0
        a = SimpleNamespace(**solver.info, t=t, schedule=1 / t)
        setattr(a, next(iter(solver.info)), solver.learning_rate())
        a.decay_rate = fused * (DECAY if decays else solver.info.get("wd", 0))
        for key, w in weights.items():
            parameters[key].g = g = noise(*SHAPES[key], seed=t)
            weights[key] = w - CASES[name][0](a, states[key], w, g + (decays and not fused) * DECAY * w)
        if decays:
            solver.weight_decay(DECAY)
        solver.update()
    for key, state in solver.get_states().items():
        same(parameters[key].d, weights[key], atol=1e-5)
        assert state.t == 7 and set(state.pstate) == set(states[key])
        for slot, variable in state.pstate.items():
            same(variable.d, states[key][slot], atol=1e-5)


@pytest.mark.parametrize("name", ["Adam", "Lamb", "Lars"])
def test_results_do_not_depend_on_threads_or_on_the_other_parameters(name):
    def result(threads, others):
        nn.set_num_threads(threads)
        parameters = {str(i): leaf(noise(100_003)).apply(g=noise(100_003, seed=1)) for i in range(1 + others)}
        solver = solver_for(make(name), **parameters)
        solver.clip_grad_by_norm(1)
        solver.update()
        return parameters[str(others)].d.tobytes()

    before = nn.get_num_threads()
    try:
        assert result(1, others=0) == result(3, others=12)
    finally:
        nn.set_num_threads(before)


def test_parameters_keep_their_own_step_counts():
    early, late = leaf([0]).apply(g=1), leaf([0])
    solver = solver_for(S.Adam(1), early=early, late=late)
    solver.update()
    late.g = 1
    solver.update()
    same(np.r_[early.d, late.d], [-2, -1])


def test_a_variable_listed_twice_takes_two_steps():
    w = leaf([1]).apply(g=1)
    solver_for(S.Sgd(1), encoder=w, decoder=w).update()
    same(w.d, [-1])


def test_a_parameter_and_its_state_can_be_parts_of_one_array():
    whole, w = arr([1, 2, 0, 0]), leaf([0, 0]).apply(g=1)
    solver = solver_for(S.Momentum(1), w=w)
    w.data, solver.get_states()["w"].pstate["m"].data = whole.narrow(0, 0, 2), whole.narrow(0, 2, 2)
    solver.update()
    same(whole.data, [0, 1, 1, 1])


def test_gradients_are_edited_in_place(backend):
    w = leaf(noise(9001)).apply(g=noise(9001, seed=1))
    solver, want = solver_for(S.Sgd(), w=w), 3 * (w.g + 0.5 * w.d)
    address = w.g.ctypes.data
    solver.weight_decay(0.5)
    solver.scale_grad(3)
    solver.clip_grad_by_norm(1e4)
    same(w.g, want)
    solver.clip_grad_by_norm(2)
    same(w.g, 2 * want / np.linalg.norm(want))
    assert w.g.ctypes.data == address


def test_clipping_a_gradient_whose_square_overflows(backend):
    w = leaf([0, 0]).apply(g=np.float32([3e30, 4e30]))
    solver_for(S.Sgd(), w=w).clip_grad_by_norm(1)
    same(w.g, [0.6, 0.8])


@pytest.mark.parametrize("position", [0, 4096, 9000])
@pytest.mark.parametrize("bad", [3e38, -INF, NAN])
def test_checks_for_inf_and_nan(backend, position, bad):
    w = leaf(np.zeros(9001))
    w.g[position] = bad
    solver = solver_for(S.Sgd(), fine=leaf([1]).apply(g=1), w=w)
    found = solver.check_inf_grad(), solver.check_nan_grad(), solver.check_inf_or_nan_grad()
    assert found == (np.isinf(bad), np.isnan(bad), not np.isfinite(bad))


@pytest.mark.parametrize("name", CASES)
def test_a_nan_gradient_shows_in_the_parameter(name):
    w = leaf([1]).apply(g=NAN)
    solver_for(make(name), w=w).update()
    assert np.isnan(w.d[0])


def test_a_steady_large_gradient_keeps_graves_finite():
    w = leaf(np.zeros(64)).apply(g=1e3 + noise(64))
    solver = solver_for(S.RMSpropGraves(decay=0.6), w=w)
    for _ in range(60):
        solver.update()
    assert np.isfinite(w.d).all()


def test_a_warm_up_from_a_rate_of_zero():
    w = leaf([1]).apply(g=1)
    solver = solver_for(S.SgdW(0, momentum=0, wd=0.25), w=w)
    solver.update()
    solver.set_learning_rate(0.5)
    solver.update()
    same(w.d, [0.25])


def test_hooks_surround_the_step_of_each_used_parameter():
    a, idle, b = leaf([1]).apply(g=1), leaf([1]), leaf([1]).apply(g=1)
    seen = []

    def look():
        seen.append(float(a.d[0] + b.d[0]))

    solver_for(S.Sgd(1), a=a, idle=idle, b=b).update(look, look)
    assert seen == [2, 1, 1, 0]


def test_a_step_that_fails_changes_nothing():
    fine, resized = leaf([1]).apply(g=1), leaf([1])
    solver = solver_for(S.Adam(), fine=fine, resized=resized)
    resized.reset_shape((3,), force=True)
    with pytest.raises(RuntimeError, match=r"'resized' has shape \(3,\), but its state mean has \(1,\)"):
        solver.update()
    assert fine.d[0] == 1 and solver.get_states()["fine"].t == 0


def test_states_and_arguments_that_do_not_fit():
    solver = solver_for(S.Adam(), w=leaf([1]))
    with pytest.raises(RuntimeError, match=r"'w' must have shape \(1,\), got \(2,\)"):
        solver.set_parameters({"w": leaf([1, 2])}, reset=False, retain_state=True)
    with pytest.raises(RuntimeError, match=r"mean of 'w' must have shape \(1,\), got \(2,\)"):
        solver.set_states(solver_for(S.Adam(), w=leaf([1, 2])).get_states())
    with pytest.raises(RuntimeError, match="keeps the states"):
        solver.set_states(solver_for(S.Momentum(), w=leaf([1])).get_states())
    with pytest.raises(RuntimeError, match=r"clip_norm must be positive.*got -1"):
        solver.clip_grad_by_norm(-1)


def test_solver_api_supplies_the_context():
    factory = S.solver_api(lambda ctx, lr=1: (ctx, lr))
    assert factory(3) == (nn.get_current_context(), 3)
    assert list(inspect.signature(factory).parameters) == ["lr"]
