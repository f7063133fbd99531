import numpy as np
import pytest
from scipy.special import erf

import nbla.functions as F
from harness import Case, between, check_op

ROW = (67,)
INSIDE_UNIT = between(ROW, -0.9, 0.9)
QUARTERS = np.arange(-16, 17) / 4


def straight_through(dy, x, **arguments):
    return dy


def round_half_away(x):
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def sign(x, alpha):
    return np.where(x == 0, alpha, np.sign(x))


CASES = {
    "sign": Case(F.sign, sign, [QUARTERS], gradient=straight_through, alpha=0.25),
    "round": Case(F.round, round_half_away, [QUARTERS], gradient=straight_through),
    "round-beside-halves": Case(
        F.round, round_half_away, [np.array([0.49999997, -0.49999997, 8388607.5, 8388609])], order=0, rtol=0
    ),
    "ceil": Case(F.ceil, np.ceil, [QUARTERS], gradient=straight_through),
    "floor": Case(F.floor, np.floor, [QUARTERS], gradient=straight_through),
    "abs": Case(F.abs, np.abs, [ROW]),
    "exp": Case(F.exp, np.exp, [ROW]),
    "log": Case(F.log, np.log, [between(ROW, 0.1, 9)]),
    "erf": Case(F.erf, erf, [ROW]),
    "sin": Case(F.sin, np.sin, [between(ROW, -9, 9)]),
    "cos": Case(F.cos, np.cos, [between(ROW, -9, 9)]),
    "tan": Case(F.tan, np.tan, [between(ROW, 1.9, 4.4)]),
    "sinc": Case(F.sinc, lambda x: np.sinc(x / np.pi), [QUARTERS]),
    "asin": Case(F.asin, np.arcsin, [INSIDE_UNIT]),
    "acos": Case(F.acos, np.arccos, [INSIDE_UNIT]),
    "atan": Case(F.atan, np.arctan, [QUARTERS]),
    "atan2": Case(F.atan2, np.arctan2, [(3, 19), (1, 19)]),
    "atan2-diagonals": Case(F.atan2, np.arctan2, [np.array([2.0, -2, 2, 2]), np.array([2.0, 2, -2, 0])]),
    "sinh": Case(F.sinh, np.sinh, [QUARTERS]),
    "cosh": Case(F.cosh, np.cosh, [QUARTERS]),
    "asinh": Case(F.asinh, np.arcsinh, [QUARTERS]),
    "acosh": Case(F.acosh, np.arccosh, [between(ROW, 1.1, 9)]),
    "atanh": Case(F.atanh, np.arctanh, [INSIDE_UNIT]),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
