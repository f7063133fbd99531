import numpy as np
import pytest
from scipy import special

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, between, check_op, constant, integers

BOX = (3, 4, 5)
PROBABILITIES = between(BOX, 0.1, 0.9)
SHIFTED = constant(np.array([[1e4, 0, -1e4], [-np.inf, 3, 3]]))


def at_label(x, target, axis):
    return np.where(target < 0, 0, np.take_along_axis(x, np.maximum(target, 0), axis))


def softmax_cross_entropy(x, target, axis=-1):
    return at_label(-special.log_softmax(x, axis), target, axis)


def categorical_cross_entropy(x, target, axis=-1):
    return at_label(-np.log(np.maximum(x, np.finfo(np.float32).tiny)), target, axis)


def kl(p, q, base_axis=1):
    return special.rel_entr(p, q).reshape(*p.shape[:base_axis], -1).sum(-1, keepdims=True)


def top_n_error(x, target, axis=-1, n=1):
    rivals = np.sum(~(x < at_label(x, target, axis)), axis, keepdims=True)
    return (rivals > n) & (target >= 0)


def confusion(x, target, axis=-1):
    counts, used = np.zeros((x.shape[axis],) * 2, int), target >= 0
    np.add.at(counts, (target[used], x.argmax(axis, keepdims=True)[used]), 1)
    return counts


CASES = {
    "softmax": Case(F.softmax, lambda x: special.softmax(x, -1), [(3, 67)]),
    "softmax-axis": Case(F.softmax, special.softmax, [BOX], axis=1),
    "softmax-long": Case(F.softmax, special.softmax, [(2, 2100)], axis=1),
    "softmax-extreme": Case(F.softmax, special.softmax, [SHIFTED], axis=1),
    "softmax-empty": Case(F.softmax, lambda x: x, [(2, 0)]),
    "softmax-bad-axis": Rejects(F.softmax, [BOX], RuntimeError, r"softmax: axis.*3", axis=3),
    "log_softmax": Case(F.log_softmax, special.log_softmax, [BOX], axis=-3),
    "log_softmax-extreme": Case(F.log_softmax, special.log_softmax, [SHIFTED], axis=1),
    "log_softmax-scalar": Rejects(F.log_softmax, [()], RuntimeError, r"log_softmax: axis"),
    "categorical_cross_entropy-zero": Case(
        F.categorical_cross_entropy, categorical_cross_entropy, [constant(np.eye(2)), np.array([[1], [1]])]
    ),
    "kl_multinomial": Case(F.kl_multinomial, kl, [PROBABILITIES, PROBABILITIES]),
    "kl_multinomial-last-axis": Case(F.kl_multinomial, kl, [PROBABILITIES, PROBABILITIES], base_axis=-1),
    "kl_multinomial-one-hot": Case(F.kl_multinomial, kl, [constant(np.eye(3)), between((3, 3), 0.2, 0.8)]),
    "kl_multinomial-shapes": Rejects(
        F.kl_multinomial, [BOX, (3, 4, 1)], RuntimeError, r"q must .*\(3, 4, 1\)"
    ),
    "top_n_error-n": Case(F.top_n_error, top_n_error, [BOX, integers((3, 4, 1), 5)], n=3),
    "top_n_error-ties-and-nan": Case(
        F.top_n_error,
        lambda x, target: np.array([[1], [1], [1], [0]]),
        [np.array([[2, 2], [np.nan, 0], [1, np.nan], [1, 0]]), np.zeros((4, 1), int)],
    ),
    "top_n_error-bad-n": Rejects(
        F.top_n_error, [BOX, integers((3, 4, 1), 5)], RuntimeError, r"n .* got 0", n=0
    ),
}
for function, reference in [
    (F.softmax_cross_entropy, softmax_cross_entropy),
    (F.categorical_cross_entropy, categorical_cross_entropy),
    (F.top_n_error, top_n_error),
    (F.confusion_matrix, confusion),
]:
    op = function.__name__
    CASES |= {
        op: Case(function, reference, [PROBABILITIES, integers((3, 4, 1), 5)]),
        f"{op}-axis-and-ignored": Case(
            function, reference, [PROBABILITIES, integers((3, 1, 5), 4, -1)], axis=1
        ),
        f"{op}-empty-batch": Case(function, reference, [(0, 3), integers((0, 1), 3)]),
        f"{op}-label-too-large": Rejects(
            function, [(2, 3), np.array([[0], [3]])], RuntimeError, rf"{op}: target .* below 3, got 3"
        ),
        f"{op}-label-nan": Rejects(function, [(1, 3), np.array([[np.nan]])], RuntimeError, rf"{op}: .*NaN"),
        f"{op}-target-shape": Rejects(
            function, [(2, 3), integers((2,), 3)], RuntimeError, rf"{op}: target must have shape \(2, 1\)"
        ),
    }


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_log_softmax_keeps_a_logarithm_near_zero(backend):
    y = F.log_softmax(nn.NdArray.from_numpy_array(np.float32([[-18, 0, -18], [0, 0, -np.inf]])))
    np.testing.assert_allclose(y.data[:, 1], [-2 * np.exp(-18), -np.log(2)], rtol=1e-5)
