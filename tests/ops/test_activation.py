import numpy as np
import pytest
from scipy.special import expit

import nbla.functions as F
from harness import Case, between, check_op

WIDE = between((67,), -8, 8)
THROUGH_ZERO = np.arange(-20, 21) / 4  # for the smooth ones, whose formulas switch branches at 0


def elu(x, alpha, scale=1):
    return scale * np.where(x > 0, x, alpha * np.expm1(x))


def leaky_relu(x, alpha):
    return np.where(x > 0, x, alpha * x)


def softplus(x, beta=1):
    return np.logaddexp(0, beta * x) / beta


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def binary(function, low, slope):
    return Case(
        function,
        lambda x: np.where(x > 0, 1.0, low),
        [between((67,), -2, 2)],
        gradient=lambda dy, x: dy * slope * (np.abs(x) < 1),
    )


CASES = {
    "relu": Case(F.relu, lambda x: np.maximum(x, 0), [WIDE]),
    "relu6": Case(F.relu6, lambda x: np.clip(x, 0, 6), [WIDE]),
    "leaky_relu": Case(F.leaky_relu, leaky_relu, [WIDE], alpha=0.2),
    "leaky_relu-negative-alpha": Case(F.leaky_relu, leaky_relu, [WIDE], alpha=-2),
    "elu": Case(F.elu, elu, [WIDE], alpha=0.7),
    "selu": Case(F.selu, elu, [WIDE], scale=1.2, alpha=1.6),
    "sigmoid": Case(F.sigmoid, expit, [THROUGH_ZERO]),
    "tanh": Case(F.tanh, np.tanh, [THROUGH_ZERO]),
    "tanh_shrink": Case(F.tanh_shrink, lambda x: x - np.tanh(x), [THROUGH_ZERO]),
    "swish": Case(F.swish, lambda x: x * expit(x), [THROUGH_ZERO]),
    "gelu": Case(F.gelu, gelu, [THROUGH_ZERO]),
    "mish": Case(F.mish, lambda x: x * np.tanh(softplus(x)), [THROUGH_ZERO]),
    "softplus": Case(F.softplus, softplus, [THROUGH_ZERO], beta=2.5),
    "softplus-negative-beta": Case(F.softplus, softplus, [THROUGH_ZERO], beta=-0.5),
    "log_sigmoid": Case(F.log_sigmoid, lambda x: -softplus(-x), [THROUGH_ZERO]),
    "softsign": Case(F.softsign, lambda x: x / (1 + np.abs(x)), [WIDE]),
    "hard_sigmoid": Case(F.hard_sigmoid, lambda x: np.clip(0.2 * x + 0.5, 0, 1), [WIDE]),
    "hard_tanh": Case(F.hard_tanh, lambda x: np.clip(x, -1, 1), [WIDE]),
    "binary_sigmoid": binary(F.binary_sigmoid, low=0, slope=0.5),
    "binary_tanh": binary(F.binary_tanh, low=-1, slope=1),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
