"""Copies of variables, modules and solvers share among themselves, and nothing with the originals."""

import copy
import pickle

import numpy as np
import pytest

import nbla as nn
import nbla.parametric_functions as PF
import nbla.solvers as S
from shortcuts import ints, leaf, noise, same, train, value, var


@pytest.fixture(params=["pickle", "deepcopy"])
def duplicate(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda thing: pickle.loads(pickle.dumps(thing))


class Tagged(nn.Variable):
    def __init__(self, tag):
        super().__init__((2,))
        self.tag = tag


class Net(nn.Module):
    def __init__(self, depth=1):
        self.inner = [Net(depth - 1)] if depth else []

    def call(self, x):
        return PF.affine(self.inner[0](x) if self.inner else x, 3)


def test_a_variable_keeps_its_values_and_attributes(duplicate):
    x = leaf([1, 2]).apply(g=np.float32([3, 4]), name="x", persistent=True, info={"a": 1})
    y = duplicate(x)
    x.d[...], x.g[...] = 0, 0
    assert (y.d.tolist(), y.g.tolist(), y.name, y.info) == ([1, 2], [3, 4], "x", {"a": 1})
    assert y.persistent and y.need_grad and duplicate(leaf([1])).grad.zeroing
    assert duplicate(ints([2**24 + 1])).item() == 2**24 + 1
    assert "no values yet" in repr(duplicate(nn.Variable((2,))))
    tagged = duplicate(Tagged("mine"))
    assert (type(tagged), tagged.tag, tagged.shape) == (Tagged, "mine", (2,))


def test_what_was_shared_stays_shared(duplicate):
    x = leaf([[1, 2]])
    first, twin, flat = duplicate([x, x.get_unlinked_variable(False), x.data.view((2,))])
    first.d[0, 0] = 7
    assert first == twin != x and not twin.need_grad and flat.data.tolist() == [7, 2]


def test_a_result_is_copied_as_a_leaf_once_it_is_computed(duplicate):
    y = var([1]) * 2
    with pytest.raises(TypeError, match="that MulScalar has not computed"):
        duplicate(y)
    y.forward()
    assert duplicate(y).parent is None and duplicate(y).item() == 2
    with pytest.raises(TypeError, match=r"copy\.copy takes no Variable"):
        copy.copy(y)


@pytest.mark.parametrize("rule", [S.AdamW, S.Momentum])
def test_a_model_and_its_solver_train_on_as_the_originals_do(duplicate, rule):
    def step(model, solver):
        solver.zero_grad()
        train(model(x) ** 2)
        solver.update()

    x, model, solver = var(noise(4, 3)), Net(), rule(0.1)
    model(x)
    model.freeze("affine/b")
    solver.set_parameters(model.get_parameters(grad_only=True))
    step(model, solver)
    solver.set_learning_rate(0.03)
    other, other_solver = duplicate((model, solver))
    before = value(model(x))
    step(other, other_solver)
    same(value(model(x)), before, 0, 0)
    step(model, solver)
    same(value(other(x)), value(model(x)), 0, 0)
    assert "affine/b" not in other.get_parameters(grad_only=True)
