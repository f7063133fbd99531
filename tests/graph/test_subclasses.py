"""Programs subclass the public classes, and build in __new__ or in __init__."""

import json

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
import subclass_forms
from reference import find_reference_python, run
from shortcuts import leaf, same, value


def test_every_class_can_be_built_in_init():
    for name, found in subclass_forms.outcomes().items():
        assert isinstance(found["plain"], list), found["plain"]
        for form in ("empty", "in_init", "same_arguments_in_init", "with_mixin"):
            assert found[form] == found["plain"], (name, form)


def test_nnabla_gives_the_same_for_each_subclass_that_it_takes(tmp_path, pytestconfig):
    results = tmp_path / "outcomes.json"
    process = run(find_reference_python(pytestconfig), "-Es", subclass_forms.__file__, results)
    assert process.returncode == 0, process.stderr[-3000:]
    ours = subclass_forms.outcomes()
    taken = {
        (name, form): answer
        for name, found in json.loads(results.read_text()).items()
        for form, answer in found.items()
        if isinstance(answer, list)
    }
    assert {(name, form): ours[name][form] for name, form in taken} == taken
    assert len(taken) > 5 * len(ours)


class BuiltInNew(nn.Variable):
    def __new__(cls, fill, rows, *, trained=True):
        return super().__new__(cls, (size for size in (rows, 2)), trained).apply(d=fill)


class WithEmptyInit(BuiltInNew):
    def __init__(self, *arguments, **keywords):
        super().__init__()


class BuiltInInit(nn.Variable):
    def __init__(self, values):
        super().__init__(np.shape(values), need_grad=True)
        self.d = values


class BuiltFromItsArguments(nn.Variable):
    def __init__(self, shape, need_grad):
        self.d = 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: BuiltInNew(5, 1),
        lambda: BuiltInNew(fill=5, rows=1, trained=True),
        lambda: WithEmptyInit(5, rows=1),
        lambda: BuiltInInit([[5, 5]]),
        lambda: BuiltInInit(values=np.full((1, 2), 5)),
        lambda: BuiltFromItsArguments((1, 2), True),
        lambda: BuiltFromItsArguments(need_grad=True, shape=[1, 2]),
    ],
)
def test_variable(make):
    x = make()
    assert x.need_grad
    same(value(x + 1), [[6, 6]])


@pytest.mark.parametrize("values", [[-1, 2], [7, 8]])
def test_values_are_not_taken_for_a_shape(values):
    same(BuiltInInit(values).d, values)


def test_a_scalar_built_in_new_keeps_its_shape():
    class Total(nn.Variable):
        def __new__(cls, terms):
            return super().__new__(cls).apply(d=sum(terms))

    assert Total([2, 3]).shape == ()
    same(Total([2, 3]).d, 5)


def test_an_iterator_that_is_no_shape_is_left_unread():
    class Fed(nn.Variable):
        def __init__(self, numbers):
            super().__init__()
            self.d = next(numbers)

    same(Fed(iter([3, 4])).d, 3)


def test_a_wrong_shape_in_new_is_an_error():
    with pytest.raises(TypeError, match="a shape must be a sequence of integers"):
        WithEmptyInit(5, "many")


def test_nd_array():
    class InNew(nn.NdArray):
        def __new__(cls, label, rows):
            return super().__new__(cls, (rows, 2))

    class InInit(nn.NdArray):
        def __init__(self, label, rows):
            super().__init__(rows, 2)

    for kind in (InNew, InInit):
        array = kind("label", rows=1)
        array.fill(2)
        same(F.add_scalar(array, 1).data, [[3, 3]])
    with pytest.raises(TypeError, match="unexpected keyword argument 'shape'"):
        nn.NdArray(shape=(2, 3))


def test_solver_that_hands_its_work_on():
    class Twice(S.Solver):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def update(self):
            self.inner.update()
            self.inner.update()

    x, inner = leaf([1]).apply(g=1), S.Sgd(0.25)
    inner.set_parameters({"x": x})
    Twice(inner).update()
    same(x.d, [0.5])
    with pytest.raises(NotImplementedError, match="Twice has no update rule"):
        Twice(inner).zero_grad()


def test_solver_built_in_new():
    class Labelled(S.Solver):
        def __new__(cls, label, *, rank):
            solver = super().__new__(cls, label)
            solver.label = label, rank
            return solver

    assert Labelled("first", rank=2).label == ("first", 2)


@pytest.mark.parametrize("attribute", ["name", "arguments", "info", "context", "inputs"])
def test_function_without_an_op(attribute):
    class Described(nn.function.Function):
        def __init__(self, text):
            self.text = text

    function = Described("mine")
    assert function.text == "mine" and function != Described("mine") and "Described" in repr(function)
    with pytest.raises(TypeError, match=r"comes from Variable\.parent"):
        getattr(function, attribute)
