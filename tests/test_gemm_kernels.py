"""Every way of multiplying matrices, on each instruction set, against float64."""

import random
from functools import partial

import numpy as np
import pytest

import nbla.functions as F
from kernel_checks import check, random_arrays, run

TOLERANCE = 1e-5


def check_matmul(m, n, k, transpose_a=False, transpose_b=False, batch=1):
    a, b, dy = random_arrays((batch, m, k), (batch, k, n), (batch, m, n))
    a64, b64, dy64 = (x.astype(np.float64) for x in (a, b, dy))
    y, da, db = a64 @ b64, dy64 @ b64.swapaxes(1, 2), a64.swapaxes(1, 2) @ dy64
    if transpose_a:
        a, da = a.swapaxes(1, 2).copy(), da.swapaxes(1, 2)
    if transpose_b:
        b, db = b.swapaxes(1, 2).copy(), db.swapaxes(1, 2)
    op = partial(F.batch_matmul, transpose_a=transpose_a, transpose_b=transpose_b)
    return check(op, [a, b], dy, [y, da, db], TOLERANCE)


# The forward algorithm, then m, n, k, transpose_a, transpose_b and batch.
CASES = {
    "blocks-of-depth-and-columns": ("gemm_packing", 131, 1101, 531),
    "rows-that-stream": ("gemm_packing", 7003, 70, 301),
    "transposed-a-copied": ("gemm_packing", 601, 21, 530, True),
    "transposed-a-in-place": ("gemm_packing", 101, 21, 530, True),
    "transposed-a-turned-back": ("gemm_packing", 131, 403, 531, True),
    "transposed-b": ("gemm_packing", 53, 83, 530, False, True),
    "both-transposed": ("gemm_packing", 53, 83, 530, True, True),
    "deep": ("gemm_packing_split", 101, 37, 9001),
    "deep-batch": ("gemm_packing_split", 19, 21, 4100, False, True, 3),
    "one-row": ("gemm_in_place", 1, 1003, 700),
    "few-rows": ("gemm_in_place", 7, 259, 1030),
    "batch-of-small": ("gemm_in_place", 9, 17, 5, False, False, 300),
    "deep-and-dense": ("gemm_in_place_split", 30, 16, 20001, True),
    "column-as-row": ("gemm_in_place", 203, 1, 300, True),
    "one-column": ("gemm_dots", 203, 1, 517),
    "two-columns": ("gemm_dots", 203, 2, 517),
    "row-by-transposed": ("gemm_dots", 1, 203, 517, False, True),
    "inner-product": ("gemm_dots_split", 1, 1, 300001),
}


@pytest.mark.parametrize("name", CASES)
def test_algorithm(name, backend):
    algorithm, *sizes = CASES[name]
    forward, _ = check_matmul(*sizes)
    assert forward == {algorithm}


def test_every_tile_height_and_width(backend):
    for m in range(1, 18):
        for n in (3, 7, 16, 17, 40, 64):
            check_matmul(m, n, 5)


def test_rows_are_shared_evenly_among_tiles(backend):
    for m in range(18, 60):
        for n in (4, 64):
            check_matmul(m, n, 2)


def test_every_shape_of_dot_products(backend):
    for few in range(1, 9):
        check_matmul(13, few, 203)
        check_matmul(few, 13, 203, transpose_b=True)


def test_random_shapes(backend):
    rng = random.Random(1)
    sizes = [1, 2, 3, 6, 10, 16, 24, 33, 49, 64, 97, 130, 257]
    for _ in range(40):
        check_matmul(*rng.choices(sizes, k=3), *rng.choices([False, True], k=2), rng.choice([1, 1, 3]))


@pytest.mark.parametrize("m, n, k", [(50, 70, 1100), (1, 33, 64), (40, 1, 300), (20, 10, 5000)])
def test_affine_adds_its_bias_once(m, n, k, backend):
    x, w, bias, dy = random_arrays((m, k), (k, n), (n,), (m, n))
    x64, w64, dy64 = (array.astype(np.float64) for array in (x, w, dy))
    expected = [x64 @ w64 + bias, dy64 @ w64.T, x64.T @ dy64, dy64.sum(0)]
    check(F.affine, [x, w, bias], dy, expected, TOLERANCE)


def test_millions_of_equal_terms_stay_accurate(backend):
    k = 3_000_000
    a, b = np.full((1, 2, k), 0.1, np.float32), np.ones((1, k, 2), np.float32)
    (y, _, _), _, _ = run(F.batch_matmul, [a, b], np.ones((1, 2, 2), np.float32))
    np.testing.assert_allclose(y, 0.1 * k, rtol=2e-5)


@pytest.mark.parametrize("n", [1, 3, 21])
def test_nan_stays_in_its_row_and_column(n, backend):
    a, b, dy = random_arrays((1, 11, 203), (1, 203, n + 1), (1, 11, n + 1))
    a[0, 4, 0] = b[0, 0, n] = np.nan
    (y, _, _), _, _ = run(F.batch_matmul, [a, b], dy)
    np.testing.assert_array_equal(np.isnan(y), np.isnan(a @ b))
