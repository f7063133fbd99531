"""Elementwise functions where finite differences cannot go: at kinks, at NaN and at extreme values."""

from functools import partial

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F

NAN, INF = np.nan, np.inf
FAR = [-INF, -1e30, -1e4, 1e4, 1e30, INF]
RAMP, STEP, FLAT = [0, 0, 0, 1e4, 1e30, INF], [0, 0, 0, 1, 1, 1], [0] * 6
SELU_SCALE, SELU_ALPHA = 1.05070098735548, 1.673263242354377


def variable(values, need_grad=False):
    return nn.Variable.from_numpy_array(np.float32(values), need_grad=need_grad)


def with_second(function, values):
    return lambda x: function(x, variable(values))


def with_first(function, values):
    return lambda x: function(variable(values), x)


# The function, the points, and there its values, slopes and (where given) second derivatives.
EDGES = {
    "relu-kink": (F.relu, [0], [0], [0]),
    "relu6-kinks": (F.relu6, [0, 6], [0, 6], [0, 0]),
    "leaky_relu-kink": (F.leaky_relu, [0], [0], [0.1]),
    "elu-kink": (partial(F.elu, alpha=0.5), [0], [0], [1]),
    "selu-kink": (F.selu, [0], [0], [SELU_SCALE * SELU_ALPHA]),
    "hard_tanh-kinks": (F.hard_tanh, [-1, 1], [-1, 1], [1, 1]),
    "hard_sigmoid-kinks": (F.hard_sigmoid, [-2.5, 2.5], [0, 1], [0.2, 0.2]),
    "binary_tanh-kinks": (F.binary_tanh, [-1, 0, 1], [-1, -1, 1], [0, 1, 0]),
    "abs-kink": (F.abs, [-0.0, 0], [0, 0], [1, 1]),
    "maximum_scalar-tie": (F.maximum_scalar, [1], [1], [0]),
    "minimum_scalar-tie": (F.minimum_scalar, [1], [1], [0]),
    "maximum2-tie-first": (with_second(F.maximum2, [2]), [2], [2], [0]),
    "maximum2-tie-second": (with_first(F.maximum2, [2]), [2], [2], [1]),
    "minimum2-tie-second": (with_first(F.minimum2, [2]), [2], [2], [1]),
    "absolute_error-tie-first": (with_second(F.absolute_error, [2]), [2], [0], [-1]),
    "absolute_error-tie-second": (with_first(F.absolute_error, [2]), [2], [0], [1]),
    "atan2-origin": (with_second(F.atan2, [0]), [0], [0], [0]),
    "atan2-tiny-and-huge": (with_second(F.atan2, [1e-25, 1e25]), [0, 0], [0, 0], [1e25, 1e-25]),
    "cosh-negative-zero": (F.cosh, [-0.0], [1], [0], [1]),
    "sinc-near-zero": (F.sinc, [0, 3e-3], [1, 1 - 1.5e-6], [0, -1e-3], [-1 / 3, -1 / 3]),
    "pow_scalar-0-at-zero": (lambda x: x**0, [0], [1], [0], [0]),
    "pow_scalar-1-at-zero": (lambda x: x**1, [0], [0], [1], [0]),
    "pow_scalar-2-at-zero": (lambda x: x**2, [0], [0], [0], [2]),
    "pow_scalar-2.5-at-zero": (lambda x: x**2.5, [0], [0], [0], [0]),
    "pow2-zero-base": (with_second(F.pow2, [0, 1, 2]), [0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 2]),
    "pow2-exponent-of-zero": (with_first(F.pow2, [0]), [2], [0], [0], [0]),
    "r_pow_scalar-zero-base": (lambda x: 0**x, [2], [0], [0], [0]),
    "sigmoid-far": (F.sigmoid, FAR, STEP, FLAT, FLAT),
    "tanh-far": (F.tanh, FAR, np.sign(FAR), FLAT, FLAT),
    "erf-far": (F.erf, FAR, np.sign(FAR), FLAT, FLAT),
    "swish-far": (F.swish, FAR, RAMP, STEP, FLAT),
    "gelu-far": (F.gelu, FAR, RAMP, STEP, FLAT),
    "mish-far": (F.mish, FAR, RAMP, STEP),
    "softplus-far": (F.softplus, FAR, RAMP, STEP, FLAT),
    "softplus-tail": (F.softplus, [-50], [np.exp(-50)], [np.exp(-50)], [np.exp(-50)]),
    "log_sigmoid-far": (lambda x: -F.log_sigmoid(-x), FAR, RAMP, STEP, FLAT),
    "elu-far": (F.elu, FAR, [-1, -1, -1, 1e4, 1e30, INF], STEP, FLAT),
    "softsign-far": (F.softsign, [-INF, INF], [-1, 1], [0, 0], [0, 0]),
    "atan-far": (F.atan, [-INF, 1e30], [-np.pi / 2, np.pi / 2], [0, 0], [0, 0]),
    "sinc-far": (F.sinc, [-INF, INF], [0, 0], [0, 0], [0, 0]),
    "asinh-far": (F.asinh, [-1e30], [-np.log(2e30)], [1e-30], [0]),
    "acosh-far": (F.acosh, [1e30], [np.log(2e30)], [1e-30], [0]),
    "sinh-below-overflow": (F.sinh, [89], [np.sinh(89)], [np.cosh(89)]),
    "sigmoid_cross_entropy-far": (with_second(F.sigmoid_cross_entropy, FLAT), FAR, RAMP, STEP, FLAT),
    "binary_cross_entropy-certain": (
        with_second(F.binary_cross_entropy, [0, 1, 1, 0]),
        [0, 1, 0, 1],
        [0, 0, 126 * np.log(2), 126 * np.log(2)],
        [0, 0, -(2.0**126), 2.0**126],
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_values_and_derivatives(name, backend):
    function, points, *derivatives = EDGES[name]
    x = variable(points, need_grad=True)
    y = function(x)
    x.grad.zero()
    y.forward()
    y.backward()
    np.testing.assert_allclose(x.g, derivatives[1], rtol=1e-5, err_msg="backward")
    for order, expected in enumerate(derivatives):
        y = nn.grad(y, x)[0] if order else y
        y.forward()
        np.testing.assert_allclose(y.d, expected, rtol=1e-5, err_msg=f"derivative {order}")


@pytest.mark.parametrize(
    "name",
    [
        "relu",
        "relu6",
        "leaky_relu",
        "elu",
        "selu",
        "swish",
        "gelu",
        "mish",
        "softsign",
        "log_sigmoid",
        "hard_sigmoid",
        "hard_tanh",
        "binary_sigmoid",
        "binary_tanh",
        "sign",
        "round",
        "sinc",
        "minimum_scalar",
        "maximum_scalar",
    ],
)
def test_nan_stays_visible(name, backend):
    y = getattr(F, name)(variable([NAN, 2, -2] * 11).data)
    np.testing.assert_array_equal(np.isnan(y.data), [True, False, False] * 11)


@pytest.mark.parametrize(
    "function",
    [
        F.minimum2,
        F.maximum2,
        F.huber_loss,
        F.sigmoid_cross_entropy,
        F.binary_cross_entropy,
        partial(F.epsilon_insensitive_loss, epsilon=0.1),
    ],
)
def test_nan_in_either_input_stays_visible(function, backend):
    y = function(variable([NAN, 0, 0.5]).data, variable([0, NAN, 1]).data)
    np.testing.assert_array_equal(np.isnan(y.data), [True, True, False])
