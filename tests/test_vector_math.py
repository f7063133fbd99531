"""The transcendental functions against float64, over the whole range of float32."""

import numpy as np
import pytest
from scipy.special import erf, expit

import nbla as nn
import nbla.functions as F

SAMPLES = 20_000
SPECIAL = np.float32([0, 0.5, 1, 2, 3, 2**23 + 1, 1e30, np.finfo(np.float32).max, np.inf, np.nan])
SPECIAL = np.concatenate([SPECIAL, -SPECIAL])

# Subnormal intermediate results are flushed to zero, which may cost this much.
FLUSH_ERROR = 2.0**-125

# Function, reference and the error allowed in ulp. expm1 is reached through elu and sinh, and log1p through
# the inverse hyperbolic functions.
UNARY = {
    "floor": (F.floor, np.floor, 0),
    "ceil": (F.ceil, np.ceil, 0),
    "exp": (F.exp, np.exp, 2.5),
    "log": (F.log, np.log, 1.5),
    "tanh": (F.tanh, np.tanh, 3),
    "erf": (F.erf, erf, 1.5),
    "sin": (F.sin, np.sin, 2),
    "cos": (F.cos, np.cos, 2),
    "tan": (F.tan, np.tan, 4),
    "asin": (F.asin, np.arcsin, 4),
    "acos": (F.acos, np.arccos, 4),
    "atan": (F.atan, np.arctan, 2.5),
    "sinh": (F.sinh, np.sinh, 4),
    "cosh": (F.cosh, np.cosh, 5),
    "asinh": (F.asinh, np.arcsinh, 4),
    "acosh": (F.acosh, np.arccosh, 4),
    "atanh": (F.atanh, np.arctanh, 4),
    "elu": (F.elu, lambda x: np.where(x >= 0, x, np.expm1(x)), 2),
    "sigmoid": (F.sigmoid, expit, 4),
    "softplus": (F.softplus, lambda x: np.logaddexp(0, x), 4),
}


def any_size(rng):
    return rng.choice([-1, 1], SAMPLES) * 2 ** rng.uniform(-126, 127.99, SAMPLES)


def evaluate(function, *arrays):
    return function(*(nn.NdArray.from_numpy_array(array) for array in arrays)).data


def assert_within(ulps, function, reference, *arguments):
    arguments = [np.float32(argument) for argument in arguments]
    got = evaluate(function, *arguments)
    with np.errstate(all="ignore"):
        exact = reference(*(argument.astype(np.float64) for argument in arguments))
        rounded = np.float32(exact)
        close = np.abs(got - exact) <= ulps * np.spacing(np.abs(rounded)) + FLUSH_ERROR
    good = close | (got == rounded) | (np.isnan(got) & np.isnan(exact))
    good &= (rounded != 0) | (np.signbit(got) == np.signbit(rounded))
    assert good.all(), f"at {[a[~good] for a in arguments]}: {got[~good]}, expected {exact[~good]}"


@pytest.mark.parametrize("name", UNARY)
def test_unary_function(name, backend):
    function, reference, ulps = UNARY[name]
    rng = np.random.RandomState(0)
    ranges = [rng.uniform(-limit, limit, SAMPLES) for limit in (1.1, 5, 110)]
    assert_within(ulps, function, reference, np.concatenate([SPECIAL, any_size(rng), *ranges]))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_next_to_a_zero(name, backend):
    function, reference, ulps = UNARY[name]
    quarter_turns = np.concatenate([np.arange(SAMPLES), np.geomspace(SAMPLES, 1e9, SAMPLES).round()])
    assert_within(ulps, function, reference, quarter_turns * np.pi / 2)


@pytest.mark.parametrize("function, reference, ulps", [(F.atan2, np.arctan2, 2.5), (F.pow2, np.power, 0.51)])
def test_binary_function(function, reference, ulps, backend):
    rng = np.random.RandomState(0)
    for x0, x1 in [
        np.meshgrid(SPECIAL, SPECIAL),
        (any_size(rng), any_size(rng)),
        (any_size(rng), rng.uniform(-1, 1, SAMPLES)),
        (rng.uniform(0.5, 1.5, SAMPLES), rng.uniform(-300, 300, SAMPLES)),
        (rng.uniform(-9, 9, SAMPLES), rng.randint(-20, 21, SAMPLES)),
    ]:
        assert_within(ulps, function, reference, x0, x1)


@pytest.mark.parametrize("exponent", range(7))
def test_whole_powers_are_exact(exponent, backend):
    bases = np.arange(-15, 16)
    got = evaluate(lambda x: F.pow_scalar(x, exponent), np.float32(bases))
    np.testing.assert_array_equal(got, bases**exponent)


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_bounded_function_reaches_one_and_never_passes_it(name, backend):
    assert np.abs(evaluate(UNARY[name][0], np.linspace(-12, 12, 200_001, dtype=np.float32))).max() == 1
