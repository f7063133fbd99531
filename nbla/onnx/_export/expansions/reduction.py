"""Composites that work along whole axes: norms, losses, extremes and order."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

import numpy as np

from nbla.onnx._export.converters import indexing, reduction
from nbla.onnx._export.tensor import Ints, Shape, Tensor
from nbla.onnx._export.translator import Translator, expands


def _reduced_shape(x: Tensor, axes: Ints, keep_dims: bool) -> Shape:
    over = {axis % x.ndim for axis in axes}
    return tuple(1 if a in over else size for a, size in enumerate(x.shape) if keep_dims or a not in over)


def _merged(g: Translator, x: Tensor, axes: Iterable[int]) -> Tensor:
    """With ``axes`` as one, which comes last."""
    over = sorted({axis % x.ndim for axis in axes})
    x = g.transpose(x, [*(axis for axis in range(x.ndim) if axis not in over), *over])
    first = x.ndim - len(over)
    return g.reshape(x, (*x.shape[:first], math.prod(x.shape[first:])))


def _samples_as_rows(g: Translator, x: Tensor, base_axis: int) -> Tensor:
    return _merged(g, x, range(base_axis % x.ndim, x.ndim))


def _norm_over(g: Translator, x: Tensor, p: float, axes: Ints) -> Tensor:
    if p in (1, 2):
        total = g.reduce("ReduceSum", abs(x) if p == 1 else x * x, axes)
        return total if p == 1 else g.elementwise("Sqrt", total)
    top = g.elementwise("Max", g.reduce("ReduceMax", abs(x), axes), 0)  # Of no elements, it is 0.
    if math.isinf(p):
        return top
    # High powers leave the range of floats early, unless the largest element is scaled to 1.
    unit = g.elementwise("Min", g.where(top > 0, top, 1), float(np.finfo(np.float32).max))
    return unit * g.elementwise(
        "Pow", g.reduce("ReduceSum", g.elementwise("Pow", abs(x) / unit, p), axes), 1 / p
    )


@expands("Norm")
def norm(g: Translator, x: Tensor, p: float, axes: Ints, keep_dims: bool) -> Tensor:
    return g.reshape(_norm_over(g, x, p, axes), _reduced_shape(x, axes, keep_dims))


@expands("NormNormalization")
def norm_normalization(g: Translator, x: Tensor, p: float, axes: Ints, eps: float) -> Tensor:
    return x / g.elementwise("Max", _norm_over(g, x, p, axes), eps)


@expands("KLMultinomial")
def kl_multinomial(g: Translator, p: Tensor, q: Tensor, base_axis: int) -> Tensor:
    floor = 1e-8  # As in ops/classification.cpp.
    terms = p * g.elementwise("Log", (p + floor) / (q + floor))
    return g.reduce("ReduceSum", _samples_as_rows(g, terms, base_axis), [-1])


@expands("TopNError")
def top_n_error(g: Translator, x: Tensor, target: Tensor, axis: int, n: int) -> Tensor:
    place = g.reduce("ReduceSum", g.number(~(x < indexing.pick_label(g, x, target, axis))), [axis])
    return g.number((place > n) & (target > -1))


@expands("ConfusionMatrix")
def confusion_matrix(g: Translator, x: Tensor, target: Tensor, axis: int) -> Tensor:
    return indexing.count_pairs(g, reduction.arg_extreme(g, x, axis, largest=True), target, x.shape[axis])


def _values_or_positions(
    g: Translator, values: Tensor, positions: Tensor, with_index: bool, only_index: bool
) -> list[Tensor]:
    return [values] * (not only_index) + [g.cast(positions, np.uint64)] * (with_index or only_index)


def _extreme(
    largest: bool, g: Translator, x: Tensor, axes: Ints, keep_dims: bool, with_index: bool, only_index: bool
) -> list[Tensor]:
    values = g.reduce("ReduceMax" if largest else "ReduceMin", x, axes, keep_dims)
    positions = g.reshape(reduction.arg_extreme(g, _merged(g, x, axes), -1, largest), values.shape)
    return _values_or_positions(g, values, positions, with_index, only_index)


expands("Max")(functools.partial(_extreme, True))
expands("Min")(functools.partial(_extreme, False))


@expands("Sort")
def sort(
    g: Translator, x: Tensor, axis: int, reverse: bool, with_index: bool, only_index: bool
) -> list[Tensor]:
    results = reduction.top(g, g.move_axis(x, axis, -1), x.shape[axis], largest=reverse)
    values, positions = (g.move_axis(y, -1, axis) for y in results)
    return _values_or_positions(g, values, positions, with_index, only_index)


@expands("TopKData")
def top_k_data(
    g: Translator, x: Tensor, k: int, abs: bool, reduce: bool, base_axis: int, largest: bool, with_index: bool
) -> list[Tensor]:
    rows = _samples_as_rows(g, x, base_axis)
    _, positions = reduction.top(g, g.elementwise("Abs", rows) if abs else rows, k, largest)
    values = g.node("GatherElements", rows, positions, axis=-1, shaped=positions.shape)
    if reduce:
        return _values_or_positions(g, values, positions, with_index, only_index=False)
    kept = g.node("ScatterElements", g.full(rows.shape, 0), positions, values, axis=-1, shaped=rows.shape)
    return [g.reshape(kept, x.shape)]
