"""Ops that work along whole axes: totals, extremes, order and softmax."""

from __future__ import annotations

import functools
import math

import numpy as np

from nbla.graph.polynomials import is_free
from nbla.onnx._export.shapes import with_size
from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, converts


def _total(op_type: str, g: Translator, x: Tensor, axes: Ints, keep_dims: bool = True) -> Tensor:
    return g.reduce(op_type, x, axes, keep_dims)


def _grand_total(op_type: str, g: Translator, x: Tensor) -> Tensor:
    return g.reduce(op_type, x, range(x.ndim), keep_dims=False)


def _extreme(
    op_type: str, g: Translator, x: Tensor, axes: Ints, keep_dims: bool, with_index: bool, only_index: bool
) -> Tensor | None:
    return None if with_index or only_index else g.reduce(op_type, x, axes, keep_dims)


def _softmax(op_type: str, g: Translator, x: Tensor, axis: int) -> Tensor:
    if g.opset >= 13:
        return g.node(op_type, x, axis=axis, shaped=x.shape)
    last = g.move_axis(x, axis, -1)  # Earlier versions work on all the axes from `axis` on.
    return g.move_axis(g.node(op_type, last, axis=x.ndim - 1, shaped=last.shape), -1, axis)


converts("Sum", "SumOver")(functools.partial(_total, "ReduceSum"))
converts("Prod", "ProductOver")(functools.partial(_total, "ReduceProd"))
converts("Mean")(functools.partial(_total, "ReduceMean"))
converts("ReduceSum")(functools.partial(_grand_total, "ReduceSum"))
converts("ReduceMean")(functools.partial(_grand_total, "ReduceMean"))
converts("Max")(functools.partial(_extreme, "ReduceMax"))
converts("Min")(functools.partial(_extreme, "ReduceMin"))
converts("Softmax")(functools.partial(_softmax, "Softmax"))
converts("LogSoftmax")(functools.partial(_softmax, "LogSoftmax"))


@converts("ExtremeOver")
def extreme_over(g: Translator, x: Tensor, axes: Ints, largest: bool) -> Tensor:
    return g.reduce("ReduceMax" if largest else "ReduceMin", x, axes)


@converts("ArgExtreme")
def arg_extreme(g: Translator, x: Tensor, axis: int, largest: bool) -> Tensor:
    shape = with_size(x.shape, axis, 1)
    return g.node("ArgMax" if largest else "ArgMin", x, axis=axis % x.ndim, keepdims=1, shaped=shape)


def top(g: Translator, x: Tensor, count: int, largest: bool) -> list[Tensor]:
    """The first values in sorted order along the last axis, and their positions. Equal ones keep theirs."""
    if count == 0:  # ONNX's checker refuses it.
        empty = g.slice(x, -1, 0, 0)
        return [empty, g.cast(empty, np.int64)]
    k = count if g.opset < 10 and not is_free(count) else [count]
    results = g.nodes("TopK", 2, x, k=k, largest=None if largest else 0)
    for y in results:
        y.known_shape = (*x.shape[:-1], count)
    return results


@converts("ArgSort")
def arg_sort(g: Translator, x: Tensor, count: int, descending: bool) -> Tensor:
    return top(g, x, count, descending)[1]


@converts("RankedMagnitude")
def ranked_magnitude(g: Translator, x: Tensor, rank: int) -> Tensor:
    sizes = g.reshape(abs(x), [math.prod(x.shape)])
    return g.reduce("ReduceMax", top(g, sizes, rank + 1, largest=False)[0], [0], keep_dims=False)


@converts("CumSum")
def cumsum(g: Translator, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    return g.node("CumSum", x, axis=axis, exclusive=int(exclusive), reverse=int(reverse), shaped=x.shape)


@converts("CumProd")
def cumprod(g: Translator, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    """Each round doubles the number of factors that an element has taken in."""
    size, along = int(x.shape[axis]), np.arange(x.ndim) == axis % x.ndim

    def delayed(x: Tensor, steps: int) -> Tensor:
        widths, none = (along * steps).tolist(), [0] * x.ndim
        if reverse:
            return g.slice(g.pad(x, none, widths, 1), axis, steps, steps + size)
        return g.slice(g.pad(x, widths, none, 1), axis, 0, size)

    x = delayed(x, 1) if exclusive else x
    for power in range((size - 1).bit_length()):
        x = x * delayed(x, 2**power)
    return x
