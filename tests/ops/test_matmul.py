import numpy as np
import pytest

import nbla.functions as F
from harness import Case, check_op, refused


def affine(x, weight, bias=None, base_axis=1):
    features = x.shape[base_axis:]
    y = np.tensordot(x, weight.reshape(*features, *weight.shape[1:]), len(features))
    return y if bias is None else y + bias


def batch_matmul(a, b, transpose_a=False, transpose_b=False):
    return (a.swapaxes(-1, -2) if transpose_a else a) @ (b.swapaxes(-1, -2) if transpose_b else b)


def product(a, b, **arguments):
    return Case(F.batch_matmul, batch_matmul, [a, b], **arguments)


CASES = {
    "affine": Case(F.affine, affine, [(7, 19), (19, 5), (5,)]),
    "affine-flattens": Case(F.affine, affine, [(2, 3, 4), (12, 5)]),
    "affine-many-output-axes": Case(F.affine, affine, [(2, 6), (6, 3, 4), (3, 4)]),
    "affine-no-batch": Case(F.affine, affine, [(3, 4), (12, 5), (5,)], base_axis=0),
    "affine-last-axis": Case(F.affine, affine, [(2, 3, 4), (4, 5), (5,)], base_axis=-1),
    "affine-empty-batch": Case(F.affine, affine, [(0, 4), (4, 5), (5,)]),
    "affine-no-features": Case(F.affine, affine, [(3, 0), (0, 5), (5,)]),
    "affine-wrong-features": refused(F.affine, [(2, 3), (4, 5)], r"weight \(4, 5\) takes 4 .* has 3"),
    "affine-wrong-bias": refused(F.affine, [(2, 4), (4, 5), (4,)], r"bias must have shape \(5,\)"),
    "affine-vector-weight": refused(F.affine, [(2, 4), (4,)], r"weight must have shape"),
    "affine-bad-base_axis": refused(F.affine, [(2, 4), (4, 5)], "base_axis.*2", base_axis=2),
    "batch_matmul": product((2, 3, 7), (2, 7, 5)),
    "batch_matmul-matrices": product((3, 7), (7, 5)),
    "batch_matmul-transposed-a": product((2, 7, 3), (2, 7, 5), transpose_a=True),
    "batch_matmul-transposed-b": product((2, 3, 7), (2, 5, 7), transpose_b=True),
    "batch_matmul-transposed-both": product((2, 7, 3), (2, 5, 7), transpose_a=True, transpose_b=True),
    "batch_matmul-both-broadcast": product((2, 1, 3, 4), (1, 3, 4, 5)),
    "batch_matmul-one-a": product((1, 3, 4), (3, 4, 5)),
    "batch_matmul-one-b": product((2, 3, 1, 4), (4, 5)),
    "batch_matmul-empty-batch": product((0, 3, 4), (0, 4, 5)),
    "batch_matmul-empty-sum": product((2, 3, 0), (2, 0, 5)),
    "batch_matmul-wrong-rows": refused(
        F.batch_matmul, [(2, 3, 4), (2, 5, 3)], "a .* 4 columns, but b .* 5 rows"
    ),
    "batch_matmul-wrong-batch": refused(F.batch_matmul, [(2, 3, 4), (3, 4, 3)], "the leading axes"),
    "batch_matmul-vector": refused(F.batch_matmul, [(4,), (4, 3)], r"a and b must .* got \(4,\)"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
