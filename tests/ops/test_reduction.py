import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, between, check_op, constant

BOX = (3, 4, 5)
NEAR_ONE = between(BOX, 0.5, 1.5)
WITH_ZEROS = np.array([[2.0, 0, 3, -1], [1, 2, 3, 4], [0, 5, 0, 2]])
TIES = np.array([[1.0, 7, 7, 1], [2, 2, 2, 2]])
UNUSUAL = np.array([[1, np.nan, 9, np.nan], [-np.inf] * 4, [np.inf, 0, np.inf, -np.inf]])


def extreme(pick):
    def reference(x, axis=None, keepdims=False, with_index=False, only_index=False):
        axes = range(x.ndim) if axis is None else sorted(np.atleast_1d(axis) % x.ndim)
        lines = np.moveaxis(x, axes, range(-len(axes), 0))
        lines = lines.reshape(*lines.shape[: x.ndim - len(axes)], -1)
        shape = x.sum(tuple(axes), keepdims=keepdims).shape
        index = pick(lines, -1, keepdims=True)
        values, index = np.take_along_axis(lines, index, -1).reshape(shape), index.reshape(shape)
        return index if only_index else (values, index) if with_index else values

    return reference


def running(accumulate, start):
    def reference(x, axis=0, exclusive=False, reverse=False):
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        y = accumulate(np.concatenate([np.full((1, *x.shape[1:]), start), x]), 0)
        return np.moveaxis((y[:-1] if exclusive else y[1:])[:: -1 if reverse else 1], 0, axis)

    return reference


def first_of_ties(dy, x, axis):
    return dy[:, None] * np.eye(x.shape[1])[x.argmax(axis)]


largest, smallest = extreme(np.argmax), extreme(np.argmin)
cumsum, cumprod = running(np.cumsum, 0), running(np.cumprod, 1)

CASES = {
    "sum-all": Case(F.sum, np.sum, [BOX]),
    "sum-axes": Case(F.sum, np.sum, [BOX], axis=(2, 0), keepdims=True),
    "sum-no-axes": Case(F.sum, np.sum, [BOX], axis=()),
    "sum-scalar": Case(F.sum, np.sum, [()]),
    "sum-empty": Case(F.sum, np.sum, [(0, 3)], axis=0),
    "sum-bad-axis": Rejects(F.sum, [BOX], RuntimeError, r"sum: axis.*3", axis=3),
    "sum-repeated-axis": Rejects(F.sum, [BOX], RuntimeError, r"sum: axis", axis=(1, -2)),
    "mean-all": Case(F.mean, np.mean, [BOX]),
    "mean-negative-axis": Case(F.mean, np.mean, [BOX], axis=-2),
    "mean-bad-axis": Rejects(F.mean, [BOX], RuntimeError, r"mean: axis.*-4", axis=-4),
    "reduce_sum": Case(F.reduce_sum, np.sum, [BOX]),
    "reduce_mean": Case(F.reduce_mean, np.mean, [BOX]),
    "reduce": Case(F.reduce, lambda x, op: x.mean(), [BOX], op="mean"),
    "reduce-bad-op": Rejects(F.reduce, [BOX], ValueError, r"reduce: op .* got 'max'", op="max"),
    "max-all": Case(F.max, largest, [BOX]),
    "max-scalar": Case(F.max, np.max, [()]),
    "max-axes": Case(F.max, largest, [BOX], axis=(2, 0), keepdims=True, with_index=True),
    "max-long-rows": Case(F.max, largest, [(3, 1031)], axis=1, with_index=True),
    "max-long-ties": Case(F.max, largest, [np.tile(TIES, 50)], axis=1, gradient=first_of_ties, order=1),
    "max-many-columns": Case(F.max, largest, [(2, 5, 1031)], axis=1, only_index=True),
    "max-axis-of-one": Case(F.max, largest, [(3, 1, 4)], axis=1, with_index=True),
    "max-ties": Case(F.max, largest, [TIES], axis=1, gradient=first_of_ties, order=1),
    "max-unusual-rows": Case(F.max, largest, [constant(UNUSUAL)], axis=1, with_index=True),
    "max-unusual-columns": Case(F.max, largest, [constant(UNUSUAL.T.copy())], axis=0, with_index=True),
    "max-empty-batch": Case(F.max, np.max, [(0, 3)], axis=1),
    "max-of-nothing": Rejects(F.max, [(0, 3)], RuntimeError, r"max: x \(0, 3\) has no elements", axis=0),
    "min-axis": Case(F.min, smallest, [BOX], axis=-2, with_index=True),
    "min-ties": Case(F.min, smallest, [np.tile(TIES, 20)], axis=1, only_index=True),
    "min-unusual": Case(F.min, smallest, [constant(UNUSUAL)], axis=1, with_index=True),
    "min-bad-axis": Rejects(F.min, [BOX], RuntimeError, r"min: axis.*5", axis=5),
    "prod-axes": Case(F.prod, np.prod, [NEAR_ONE], axis=(0, 2)),
    "prod-zeros": Case(F.prod, np.prod, [WITH_ZEROS], axis=1, keepdims=True),
    "prod-empty": Case(F.prod, np.prod, [(0, 3)], axis=0),
    "cumsum-default": Case(F.cumsum, cumsum, [BOX]),
    "cumsum-many-columns": Case(F.cumsum, cumsum, [(2, 3, 1025)], axis=1, reverse=True),
    "cumsum-empty": Case(F.cumsum, np.cumsum, [(2, 0)], axis=1),
    "cumsum-bad-axis": Rejects(F.cumsum, [BOX], RuntimeError, r"cumsum: axis.*3", axis=3),
    "cumprod-default": Case(F.cumprod, cumprod, [NEAR_ONE]),
    "cumprod-bad-axis": Rejects(F.cumprod, [()], RuntimeError, r"cumprod: axis"),
}
for mode in ({}, {"exclusive": True}, {"reverse": True}, {"exclusive": True, "reverse": True}):
    CASES["-".join(["cumsum", *mode])] = Case(F.cumsum, cumsum, [BOX], axis=-1, **mode)
    CASES["-".join(["cumprod-zeros", *mode])] = Case(F.cumprod, cumprod, [WITH_ZEROS], axis=1, **mode)


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


def test_long_sums_keep_their_digits():
    x = nn.NdArray.from_numpy_array(np.full(3_000_000, 0.1, np.float32))
    np.testing.assert_allclose(F.sum(x).data, 300_000, rtol=1e-6)
    np.testing.assert_allclose(F.cumsum(x).data[-1], 300_000, rtol=1e-6)
