from collections import OrderedDict

import numpy as np
import pytest

import nbla as nn
import nbla.initializer as I
from nbla.parameter import get_parameter, get_parameter_or_create, pop_parameter, set_parameter


def test_listing_is_depth_first_and_relative_to_the_scope():
    for name in ("b/x", "a", "b/c/y"):
        get_parameter_or_create(name, (1,))
    get_parameter_or_create("b/frozen", (1,), need_grad=False)
    assert list(nn.get_parameters()) == ["b/x", "b/c/y", "a"]
    with nn.parameter_scope("b"):
        assert list(nn.get_parameters(path="net", grad_only=False)) == ["net/x", "net/c/y", "net/frozen"]
        assert pop_parameter("c/y").shape == (1,)
        assert pop_parameter("c/y") is None
        nn.clear_parameters()
    assert list(nn.get_parameters(grad_only=False)) == ["a"]


def test_looking_for_a_parameter_leaves_no_scope_behind():
    assert get_parameter("no/such/thing") is None
    assert not nn.get_current_parameter_scope()


def test_a_private_dictionary_replaces_the_registry():
    private, mine = OrderedDict(), nn.Variable((1,), need_grad=True)
    with nn.parameter_scope("net", private) as scope:
        set_parameter("inner/w", mine)
    assert scope is private["net"]
    assert scope["inner"]["w"] is mine
    assert not nn.get_parameters()


def test_an_exception_leaves_the_scope_and_no_grad():
    with pytest.raises(KeyError), nn.parameter_scope("outer"), nn.no_grad():
        raise KeyError
    assert get_parameter_or_create("w", (1,)).need_grad
    assert list(nn.get_parameters()) == ["w"]


def test_each_use_shares_the_values_and_has_its_own_need_grad():
    trained = get_parameter_or_create("layer/w", (2,), I.ConstantInitializer(2))
    frozen = get_parameter_or_create("layer/w", (2.0,), I.ConstantInitializer(9), as_need_grad=False)
    with nn.no_grad():
        assert nn.parameter.current_no_grad
        assert not get_parameter_or_create("layer/w").need_grad
    trained.d[0] = 5
    assert frozen.d.tolist() == [5, 2]
    assert (trained.name, trained.need_grad, frozen.need_grad) == ("w", True, False)
    assert get_parameter("layer/w").need_grad


def test_an_initial_array_is_copied_and_keeps_its_type():
    source = np.array([1, 2], np.int64)
    w = get_parameter_or_create("w", initializer=source)
    source[:] = 0
    assert (w.d.tolist(), w.d.dtype) == ([1, 2], np.int64)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("a/w", (3,)), ValueError, r"'a/w' exists with shape \(2,\), but \(3,\)"),
        (("a", (2,)), ValueError, "'a' is a scope"),
        (("a/w/x", (2,)), ValueError, "'w' is a parameter"),
        (("new",), ValueError, "needs a shape"),
        (("new", (-1,)), ValueError, "negative"),
        (("new", (3,), np.zeros(2)), ValueError, r"shape \(3,\), but its initial value \(2,\)"),
        (("new", (3,), 0.5), ValueError, "got float"),
        ((7, (3,)), TypeError, "must be a str, got 7"),
    ],
)
def test_mistakes_are_named_and_register_nothing(arguments, error, message):
    get_parameter_or_create("a/w", (2,))
    with pytest.raises(error, match=message):
        get_parameter_or_create(*arguments)
    assert list(nn.get_parameters(grad_only=False)) == ["a/w"]
