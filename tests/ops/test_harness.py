"""The checker must fail on the faults that it is there to find."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant, positive


def one_element_off(x):
    """Ones, but for one element that is out by a hundredth."""
    return 1 + 0.01 * (np.arange(x.size) == 57)


POINT = np.array([1.0, -2.0, 3.0])


def tangent_to_square(x):
    """At POINT it has the value and the slope of x * x, but no curvature."""
    point = nn.Variable.from_numpy_array(POINT)
    return (2 * x - point) * point


FAULTS = {
    "value": (Case(F.exp, lambda x: np.exp(x) * one_element_off(x), [(100,)]), "output 0"),
    "shape": (Case(F.exp, lambda x: np.exp(x)[None], [(3,)]), "output 0 has shape"),
    "gradient": (
        Case(F.exp, np.exp, [positive((100,))], gradient=lambda dy, x: dy * np.exp(x) * one_element_off(x)),
        "the gradient of input 0 is off",
    ),
    "second-order": (Case(tangent_to_square, np.square, [POINT]), "second-order gradient of input 0"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_finds_a_wrong(name, backend):
    case, message = FAULTS[name]
    with pytest.raises(AssertionError, match=message):
        check_op(case, backend)


def test_finds_a_missing_rejection(backend):
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        check_op(Rejects(F.exp, [(3,)], RuntimeError, "exp"), backend)


def test_passes_several_inputs_and_outputs(backend):
    def function(a, b, c, absent):
        return a * b * c, a / c

    check_op(Case(function, function, [(2, 3), constant((2, 1)), positive((1, 3)), None]), backend)
