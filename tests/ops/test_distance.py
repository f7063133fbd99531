import numpy as np
import pytest
from scipy.special import expit

import nbla.functions as F
from harness import Case, between, check_op, integers

SHAPE = (3, 19)
PROBABILITIES = between(SHAPE, 0.05, 0.95)
LABELS = integers(SHAPE, 2)


def cross_entropy(p, target):
    return -(target * np.log(p) + (1 - target) * np.log1p(-p))


def cross_entropy_of_logits(x, target):
    return cross_entropy(expit(x), target)


def huber(x0, x1, delta):
    d = np.abs(x0 - x1)
    return np.where(d < delta, d * d, delta * (2 * d - delta))


def insensitive(x0, x1, epsilon):
    return np.maximum(np.abs(x0 - x1) - epsilon, 0)


CASES = {
    "squared_error": Case(F.squared_error, lambda x0, x1: (x0 - x1) ** 2, [SHAPE, (3, 1)]),
    "absolute_error": Case(F.absolute_error, lambda x0, x1: np.abs(x0 - x1), [SHAPE, SHAPE]),
    "huber_loss": Case(F.huber_loss, huber, [SHAPE, SHAPE], delta=0.8),
    "epsilon_insensitive_loss": Case(F.epsilon_insensitive_loss, insensitive, [SHAPE, SHAPE], epsilon=0.8),
    "sigmoid_cross_entropy": Case(F.sigmoid_cross_entropy, cross_entropy_of_logits, [SHAPE, LABELS]),
    "sigmoid_cross_entropy-soft-labels": Case(
        F.sigmoid_cross_entropy, cross_entropy_of_logits, [SHAPE, PROBABILITIES]
    ),
    "sigmoid_cross_entropy-zero-logits": Case(
        F.sigmoid_cross_entropy, cross_entropy_of_logits, [np.zeros(SHAPE), LABELS]
    ),
    "binary_cross_entropy": Case(F.binary_cross_entropy, cross_entropy, [PROBABILITIES, LABELS]),
    "binary_cross_entropy-soft-labels": Case(
        F.binary_cross_entropy, cross_entropy, [PROBABILITIES, PROBABILITIES]
    ),
    "binary_error": Case(
        F.binary_error, lambda x, target: (x >= 0.5) != (target >= 0.5), [np.full(SHAPE, 0.5), PROBABILITIES]
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
