"""Reductions, running totals, and the search for extremes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import nbla.functions as F
from nbla.onnx._import.arithmetic import (
    absolute,
    accumulate,
    argsort,
    cast,
    mean,
    neutral,
    reduce,
    reduced_shape,
    unary,
    where,
)
from nbla.onnx._import.dtypes import FLOAT64, INT64
from nbla.onnx._import.movement import cut, flip, gather_elements, move_axis, pad, reshape, with_size
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import converter
from nbla.onnx._import.shapes import at_most
from nbla.onnx._import.tensor import Constant, Integers, Operand, Tensor, full, integers, scalar


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    if not x.is_float:
        return cast(_log_sum_exp(cast(x, FLOAT64), axes), x.dtype)
    peak = reduce("Maximum2", x, axes)
    shift = where(absolute(peak) < np.inf, peak, 0)
    return unary("Log", reduce("Add2", unary("Exp", x - shift), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceL1": lambda x, axes: reduce("Add2", absolute(x), axes),
    "ReduceL2": lambda x, axes: unary("Sqrt", reduce("Add2", x * x, axes)),
    "ReduceLogSum": lambda x, axes: unary("Log", reduce("Add2", x, axes)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, axes: reduce("Maximum2", x, axes),
    "ReduceMean": mean,
    "ReduceMin": lambda x, axes: reduce("Minimum2", x, axes),
    "ReduceProd": lambda x, axes: reduce("Mul2", x, axes),
    "ReduceSum": lambda x, axes: reduce("Add2", x, axes),
    "ReduceSumSquare": lambda x, axes: reduce("Add2", x * x, axes),
}


@converter(*_REDUCTIONS)
def reduction(
    x: Tensor, axes: Integers | None = None, *, keepdims: int, noop_with_empty_axes: int = 0, node: Node
) -> Tensor:
    over = sorted({x.axis(axis) for axis in integers(axes or [])})
    if not over and not noop_with_empty_axes:
        over = list(range(x.ndim))
    y = _REDUCTIONS[node.op](x, over)
    return y if keepdims else reshape(y, reduced_shape(x, over, keepdims=False))


def position_of_extreme(x: Tensor, axis: int, largest: bool) -> Tensor:
    """Of the first one along ``axis``, which stays with size 1."""
    if x.shape[axis] == 0:
        raise ValueError(f"shape {x.shape} has no elements along axis {axis}")
    if x.is_empty:
        return full(with_size(x.shape, axis, 1), 0, INT64)
    if x.is_wide:
        order = argsort(move_axis(x, axis, -1), descending=largest)
        return move_axis(cut(order, {x.ndim - 1: slice(1)}), -1, axis)
    index = (F.max if largest else F.min)(x.variable, axis, keepdims=True, only_index=True)
    return Tensor.typed(INT64, index, (0, at_most(x.shape[axis] - 1)))


@converter("ArgMax", "ArgMin")
def arg_extreme(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0, node: Node) -> Tensor:
    axis, largest = x.axis(axis), node.op == "ArgMax"
    if select_last_index:
        index = x.shape[axis] - 1 - position_of_extreme(flip(x, axis), axis, largest)
    else:
        index = position_of_extreme(x, axis, largest)
    return reshape(index, reduced_shape(x, [axis], bool(keepdims)))


# Without `sorted` any order will do, so the sorted one serves.
@converter("TopK")
def top_k(x: Tensor, k: Operand, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    axis, count = x.axis(axis), scalar(k)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k must be from 0 to {x.shape[axis]}, got {count}")
    rows = move_axis(x, axis, -1)
    if x.is_wide or count == 0 or x.is_empty:
        index = cut(argsort(rows, bool(largest)), {x.ndim - 1: slice(count)})
    else:
        matrix = reshape(rows, (math.prod(rows.shape[:-1]), x.shape[axis])).variable
        _, top = F.top_k_data(matrix, count, largest=bool(largest), with_index=True)
        index = reshape(Tensor.typed(INT64, top, (0, at_most(x.shape[axis] - 1))), (*rows.shape[:-1], count))
    index = move_axis(index, -1, axis)
    return gather_elements(x, index, axis), index


@converter("CumSum", "CumProd")
def cumulate(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int, node: Node) -> Tensor:
    along, function = x.axis(scalar(axis)), "Add2" if node.op == "CumSum" else "Mul2"
    y = flip(x, along) if reverse else x
    if exclusive and x.size:
        widths = [(1, -1) if i == along else (0, 0) for i in range(x.ndim)]
        y = pad(y, widths, Constant(neutral(function, x.dtype), x.dtype))
    y = accumulate(function, y, along)
    return flip(y, along) if reverse else y
