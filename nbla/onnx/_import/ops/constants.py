"""Ops whose results are known as soon as shapes are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbla.graph.sizes import maximum
from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import cast, equal
from nbla.onnx._import.dtypes import FLOAT32, INT64, NARROW_FLOATS
from nbla.onnx._import.ops.shape import diagonal_numbers
from nbla.onnx._import.program import Array
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.shapes import LARGEST_SIZE, always_equal, any_free
from nbla.onnx._import.tensor import Constant, Tensor, count_up, from_numbers, full, integers, scalar


@converter("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    given = [Constant(x) for x in (value, sparse_value) if x is not None]
    given += [Constant(x, FLOAT32) for x in (value_float, value_floats) if x is not None]
    given += [Constant(x, INT64) for x in (value_int, value_ints) if x is not None]
    if len(given) != 1:
        raise ValueError(f"it must have one value, got {len(given)}")
    return given[0]


@converter("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    element = Constant(0, FLOAT32) if value is None else Constant(value.reshape(()))
    return full(integers(shape), element.array, element.dtype)


@converter("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]
    return from_numbers(sizes, (len(sizes),), INT64, (0, LARGEST_SIZE))


@converter("Size")
def size(x: Tensor) -> Tensor:
    return from_numbers([x.size], (), INT64, (0, LARGEST_SIZE))


@converter("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: ElementType = 0) -> Tensor:
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, got shape {x.shape}")
    result = dtypes.from_code(dtype) if dtype else x.dtype
    if any_free(x.shape):
        return cast(equal(diagonal_numbers(*x.shape), k), result)
    return Constant(np.eye(x.shape[0], x.shape[1], k), result)


def _free_range(first: Any, last: Any, step: Any, dtype: dtypes.DType) -> Tensor:
    count = math.ceil((last - first) / step) if dtype in dtypes.FLOATS else -((first - last) // step)
    steps = cast(count_up(maximum(count, 0)), dtype)
    steps = steps if always_equal(step, 1) else steps * step
    return steps if always_equal(first, 0) else steps + first


@converter("Range")
def range_of(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: ElementType = 1) -> Tensor:
    first, last, step = scalar(start), scalar(limit), scalar(delta)
    if step == 0:
        raise ValueError("delta must not be zero")
    working = dtypes.from_code(stash_type) if start.dtype in NARROW_FLOATS - {FLOAT32} else start.dtype
    if any_free((first, last, step)):
        return cast(_free_range(first, last, step, working), start.dtype)
    if not start.is_float:
        return Constant(first + step * np.arange(len(range(first, last, step))), start.dtype)
    counts = np.arange(max(math.ceil((last - first) / step), 0)).astype(working)
    return cast(Constant(working.type(first) + counts * working.type(step)), start.dtype)
