"""Matrix products, and the eliminations that ONNX lacks, unrolled over the columns."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbla.onnx._export.shapes import broadcast_shapes
from nbla.onnx._export.tensor import Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts

LARGEST_UNROLLED = 256


@converts("MatMul")
def matmul(g: Translator, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], b.shape[-1])
    if bias and a.ndim == b.ndim == 2:
        return g.node("Gemm", a, b, bias, shaped=shape)
    y = g.node("MatMul", a, b, shaped=shape)
    return y + bias if bias else y


@converts("Affine")
def affine(g: Translator, x: Tensor, weight: Tensor, bias: Tensor | None, base_axis: int) -> Tensor | None:
    """On the last axis it needs no reshaping."""
    return matmul(g, x, weight, bias) if weight.ndim == 2 and base_axis % x.ndim == x.ndim - 1 else None


@converts("BatchDet")
def batch_det(g: Translator, x: Tensor) -> Tensor:
    return g.node("Det", x, shaped=x.shape[:-2])


def _order(x: Tensor) -> int:
    if not 1 <= x.shape[-1] <= LARGEST_UNROLLED:
        raise Unsupported(f"the matrices must have 1 to {LARGEST_UNROLLED} rows, got {x.shape[-1]}")
    return int(x.shape[-1])


def _eliminate(g: Translator, x: Tensor, order: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Gauss and Jordan's method with partial pivoting. Rows stay in place.

    For each column: its pivot, which row that is in, and what has become of ``x``.
    """
    rows, used = g.arange(order, trailing_axes=1), g.constant(False)
    for index in range(order):
        column = g.slice(x, -1, index, index + 1)
        where = g.node(
            "ArgMax", g.where(used, -1, abs(column)), axis=x.ndim - 2, shaped=(*x.shape[:-2], 1, 1)
        )
        chosen = where.equals(rows)
        row = g.reduce("ReduceSum", g.where(chosen, x, 0), [-2])
        pivot = g.slice(row, -1, index, index + 1)
        row = row / pivot
        x, used = g.where(chosen, row, x - column * row), used | chosen
        yield pivot, where, x


@converts("BatchInv")
def batch_inv(g: Translator, x: Tensor) -> Tensor:
    order = _order(x)
    identity = g.broadcast(g.constant(np.eye(order), np.float32), x.shape)
    steps = list(_eliminate(g, g.concatenate([x, identity], x.ndim - 1), order))
    rows = g.broadcast(g.concatenate([where for _, where, _ in steps], x.ndim - 2), x.shape)
    return g.node(
        "GatherElements", g.slice(steps[-1][2], -1, order, 2 * order), rows, axis=-2, shaped=x.shape
    )


@converts("BatchLogdet")
def batch_logdet(g: Translator, x: Tensor) -> Tensor:
    """The determinant itself may overflow. After a pivot of zero, the rest are NaN and count for nothing."""
    pivots = g.concatenate([pivot for pivot, _, _ in _eliminate(g, x, _order(x))], x.ndim - 1)
    is_singular = g.reduce("ReduceMax", g.number(pivots.equals(0)), [-2, -1], keep_dims=False)
    total = g.reduce("ReduceSum", g.elementwise("Log", abs(pivots)), [-2, -1], keep_dims=False)
    return g.where(g.truth(is_singular), -np.inf, total)


@converts("CholeskyFactor")
def cholesky_factor(g: Translator, x: Tensor) -> Tensor:
    order, columns = _order(x), []
    rows = g.arange(order, trailing_axes=1)
    for index in range(order):
        column = g.slice(x, -1, index, index + 1)
        root = g.elementwise("Sqrt", g.slice(column, -2, index, index + 1))
        columns.append(g.where(rows < index, 0, column / root))
        x = x - columns[-1] * g.move_axis(columns[-1], -1, -2)
    return g.concatenate(columns, x.ndim - 1)
