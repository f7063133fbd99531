import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, integers, positive

DIVISORS = np.array([[3], [-4], [-1]], np.int32)
BYTES = integers((3, 19), 256, dtype=np.uint8)


def now(function, *arrays, **arguments):
    return function(*map(nn.NdArray.from_numpy_array, arrays), **arguments).data


CASES = {
    "mod2-floats": Case(F.mod2, np.fmod, [(3, 19), positive((3, 1))]),
    "mod2-integers": Case(F.mod2, np.mod, [integers((3, 19), 50, -50), DIVISORS]),
    "mod2-fmod": Case(
        F.mod2, lambda a, b, fmod: np.fmod(a, b), [integers((3, 19), 50, -50), DIVISORS], fmod=True
    ),
    "mod2-by-zero": Rejects(F.mod2, [DIVISORS, 0 * DIVISORS], RuntimeError, "mod2: x1 must not hold 0"),
    "mod2-shapes": Rejects(F.mod2, [(2,), (3,)], RuntimeError, "mod2: .*broadcast"),
    "bit_shift": Case(F.bit_shift, np.left_shift, [BYTES, integers((3, 1), 10, dtype=np.uint8)]),
    "bit_shift-right": Case(
        F.bit_shift, lambda x, n, direction: x >> n, [BYTES, np.uint8([[1], [7], [200]])], direction="RIGHT"
    ),
    "bit_shift-signed": Rejects(
        F.bit_shift, [DIVISORS, DIVISORS], RuntimeError, "unsigned integers, got int32"
    ),
    "bit_shift-negative": Rejects(F.bit_shift, [BYTES, DIVISORS], RuntimeError, "negative, got -"),
}


def test_integer_remainders_are_exact():
    y = now(F.mod2, np.int64([2**62 + 1, -(2**63)]), np.int64([2**61, -1]))
    assert y.dtype == np.int64
    assert y.tolist() == [1, 0]


def test_float_remainders_are_exact():
    rng = np.random.RandomState(0)
    edges = np.float32([0, -0.0, np.inf, np.nan, 2e-38, 3e38, 1, -3])
    values = np.append(np.float32(rng.randn(300) * 10.0 ** rng.randint(-6, 6, 300)), edges)
    with np.errstate(invalid="ignore"):
        expected = np.fmod(values[:, None], values[None])
    np.testing.assert_array_equal(now(F.mod2, values[:, None], values[None]), expected)


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
