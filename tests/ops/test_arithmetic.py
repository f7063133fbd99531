import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op, constant, positive

ROW = (67,)  # whole vectors and a tail on every instruction set
BLOCK, COLUMNS = (2, 3, 19), (2, 1, 19)

CASES = {
    "add2": Case(F.add2, np.add, [ROW, ROW]),
    "add2-both-broadcast": Case(F.add2, np.add, [(3, 1), (1, 19)]),
    "add2-shapes-differ": Rejects(F.add2, [(2, 3), (2, 417)], RuntimeError, r"add2: .*417"),
    "bc_add2": Case(F.bc_add2, np.add, [BLOCK, COLUMNS]),
    "sub2": Case(F.sub2, np.subtract, [COLUMNS, BLOCK]),
    "mul2": Case(F.mul2, np.multiply, [BLOCK, COLUMNS]),
    "div2": Case(F.div2, np.divide, [BLOCK, positive(COLUMNS)]),
    "div2-numerator-broadcasts": Case(F.div2, np.divide, [COLUMNS, positive(BLOCK)]),
    "pow2": Case(F.pow2, np.power, [positive(BLOCK), COLUMNS]),
    "pow2-zero-exponent": Case(F.pow2, np.power, [positive(ROW), np.zeros(ROW)]),
    "pow2-negative-base": Case(F.pow2, np.power, [np.full(7, -1.5), constant(np.arange(-3.0, 4))]),
    "minimum2": Case(F.minimum2, np.minimum, [BLOCK, COLUMNS]),
    "maximum2": Case(F.maximum2, np.maximum, [COLUMNS, BLOCK]),
    "add_scalar": Case(F.add_scalar, lambda x, val: x + val, [ROW], val=-2.5),
    "mul_scalar": Case(F.mul_scalar, lambda x, val: x * val, [ROW], val=-2.5),
    "r_sub_scalar": Case(F.r_sub_scalar, lambda x, val: val - x, [ROW], val=2.5),
    "r_div_scalar": Case(F.r_div_scalar, lambda x, val: val / x, [positive(ROW)], val=-2.5),
    "r_pow_scalar": Case(F.r_pow_scalar, lambda x, val: val**x, [ROW], val=2.5),
    "minimum_scalar": Case(F.minimum_scalar, lambda x, val: np.minimum(x, val), [ROW], val=0.3),
    "maximum_scalar": Case(F.maximum_scalar, lambda x, val: np.maximum(x, val), [ROW], val=0.3),
}
for exponent in (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.7, 3, 4, 5):
    CASES[f"pow_scalar-{exponent}"] = Case(F.pow_scalar, lambda x, val: x**val, [positive(ROW)], val=exponent)


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
