"""Parameters as graphs and solvers use them."""

from collections import OrderedDict

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import nnabla.solvers as S
from nnabla.parameter import get_parameter, get_parameter_or_create, pop_parameter, set_parameter
from shortcuts import arr, leaf, same, solver_for, train, value, var


def test_scopes_form_a_tree():
    for name in ("b/x", "a", "b/y"):
        get_parameter_or_create(name, (1,))
    assert list(nn.get_parameters()) == ["b/x", "b/y", "a"]
    same(get_parameter("b/x").d, [0])
    assert get_parameter("missing") is None
    with nn.parameter_scope("b"):
        assert list(nn.get_parameters()) == ["x", "y"]
        assert pop_parameter("x").shape == (1,)
        nn.clear_parameters()
    assert list(nn.get_parameters()) == ["a"]


def test_a_private_scope_dictionary():
    private, mine = OrderedDict(), var([1], True)
    with nn.parameter_scope("", private):
        PF.affine(var([[1]]), 1, name="net/fc")
        set_parameter("extra", mine)
        assert list(nn.get_parameters()) == ["net/fc/affine/W", "net/fc/affine/b", "extra"]
    assert not nn.get_parameters()
    assert private["extra"] is mine and list(private["net"]["fc"]["affine"]) == ["W", "b"]


def test_each_use_of_a_parameter_has_its_own_flags():
    trained = get_parameter_or_create("w", (1,), np.array([2.0]))
    frozen = get_parameter_or_create("w", (1,), np.array([9.0]), as_need_grad=False)
    stored = nn.get_parameters()["w"]
    assert trained == frozen == stored and (trained.need_grad, frozen.need_grad) == (True, False)
    stored.grad.zero()
    stored.need_grad = False
    train(trained * 3 + frozen * 100)
    same(stored.g, [3])
    assert not nn.get_parameters() and list(nn.get_parameters(grad_only=False)) == ["w"]
    get_parameter_or_create("w", (1,))
    assert stored.need_grad
    with pytest.raises(ValueError, match=r"'w' exists with shape \(1,\)"):
        get_parameter_or_create("w", (2,))


def test_fix_parameters_leaves_them_listed_as_trainable():
    assert not PF.affine(var([[1]]), 1, fix_parameters=True).need_grad
    assert list(nn.get_parameters()) == ["affine/W", "affine/b"]


def test_initializer_kinds():
    same(get_parameter_or_create("a", (), I.ConstantInitializer(3)).d, 3)
    same(get_parameter_or_create("b", (2,), lambda shape: np.ones(shape)).d, [1, 1])
    same(get_parameter_or_create("c", None, np.arange(2.0)).d, [0, 1])


def test_loading_updates_graphs_that_already_exist(tmp_path):
    y = PF.affine(var([[1]]), 1, w_init=np.array([[2.0]], np.float32))
    path = str(tmp_path / "weights.h5")
    nn.save_parameters(path)
    get_parameter("affine/W").d = 9
    nn.load_parameters(path)
    same(value(y), [[2]])
    with nn.parameter_scope("copy"):
        nn.load_parameters(path)
    same(get_parameter("copy/affine/W").d, [[2]])


@pytest.mark.parametrize("make", [lambda: S.Momentum(0.1, 0.9), S.Adam, S.RMSprop, S.AdamW])
def test_a_parameter_whose_gradient_was_only_zeroed_is_skipped(make):
    used, idle = leaf([1]), leaf([1])
    solver = solver_for(make(), used=used, idle=idle)
    train(used + idle)
    solver.update()
    before = np.r_[used.d, idle.d]
    solver.zero_grad()
    train(used * 1)
    F.sum(idle.grad**2)
    solver.weight_decay(solver.info.get("wd", 0.1))
    solver.scale_grad(2)
    solver.clip_grad_by_norm(5)
    assert not solver.check_inf_or_nan_grad()
    solver.update()
    assert used.d[0] != before[0] and idle.d[0] == before[1]
    assert {key: state.t for key, state in solver.get_states().items()} == {"used": 2, "idle": 1}


@pytest.mark.parametrize("touch", [lambda w: w.g, lambda w: w.grad.fill(0), lambda w: train(w * 0)])
def test_a_touched_zero_gradient_is_not_skipped(touch):
    w = leaf([1])
    solver = solver_for(S.Momentum(1, 0.5), w=w)
    w.g = 1
    solver.update()
    solver.zero_grad()
    touch(w)
    solver.update()
    same(w.d, [-0.5])


def test_solver_ignores_need_grad_and_follows_rebinding():
    w = var([1], False)
    solver = solver_for(S.Sgd(1), w=w)
    w.data, w.grad = arr([10]), arr([4])
    solver.update()
    same(w.d, [6])
    same(w.g, [4])


def test_solver_updates_a_float64_parameter():
    w = nn.Variable.from_numpy_array(np.array([1.0]), need_grad=True)
    y, solver = w * 2, solver_for(S.Sgd(0.25), w=w)
    solver.zero_grad()
    train(y)
    solver.update()
    same(value(y), [1])


def test_gradient_edits():
    a, b = leaf([1, 1]), leaf([2])
    solver = solver_for(S.Sgd(1), a=a, b=b)
    a.g, b.g = np.array([3.0, 4.0]), 0.5
    solver.clip_grad_by_norm(1)
    same(np.r_[a.g, b.g], [0.6, 0.8, 0.5])
    solver.weight_decay(0.1)
    same(np.r_[a.g, b.g], [0.7, 0.9, 0.7])


def test_set_parameters_state_handling():
    a, b = leaf([1]), leaf([1])
    solver = solver_for(S.Adam(), a=a)
    a.g = 1
    solver.update()
    solver.set_parameters({"a": a, "b": b}, reset=False, retain_state=True)
    states = solver.get_states()
    assert (states["a"].t, states["b"].t, sorted(states["a"].pstate)) == (1, 0, ["mean", "var"])
    solver.set_parameters({"a": a}, reset=False)
    assert solver.get_states()["a"].t == 0 and len(solver.get_parameters()) == 2
    solver.set_parameters({"b": b})
    assert list(solver.get_parameters()) == ["b"]
