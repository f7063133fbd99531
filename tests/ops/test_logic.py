import numpy as np
import pytest

import nbla.functions as F
from harness import Case, check_op

# Side by side, these broadcast to every pair of values.
VALUES = np.array([-np.inf, -2, -0.0, 0, 0.5, 1, np.inf, np.nan])
PAIRS = [VALUES[:, None], VALUES[None, :]]

COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
CONNECTIVES = ("logical_and", "logical_or", "logical_xor")


def scalar_case(name, val):
    compare = getattr(np, name)
    return Case(getattr(F, f"{name}_scalar"), lambda x, val: compare(x, val), [VALUES], val=val)


CASES = {
    **{name: Case(getattr(F, name), getattr(np, name), PAIRS) for name in COMPARISONS + CONNECTIVES},
    **{f"{name}_scalar": scalar_case(name, 0.5) for name in COMPARISONS},
    **{f"{name}_scalar-{val}": scalar_case(name, val) for name in CONNECTIVES for val in (False, True)},
    "logical_not": Case(F.logical_not, np.logical_not, [VALUES]),
    "isnan": Case(F.isnan, np.isnan, [VALUES]),
    "isinf": Case(F.isinf, np.isinf, [VALUES]),
    "reset_nan": Case(
        F.reset_nan, lambda x, val: np.where(np.isnan(x), val, x), [np.array([-2, np.nan, 0, 3])], val=7
    ),
    "reset_inf": Case(
        F.reset_inf, lambda x, val: np.where(np.isinf(x), val, x), [np.array([-np.inf, 0, 3, np.inf])], val=7
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
