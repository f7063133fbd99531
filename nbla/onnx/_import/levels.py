"""The levels of quantized tensors, less their zero points.

Each is written in plain functions, in just the form in which the planner finds it (``level_patterns.cpp``)
and runs its products in integers.
"""

from __future__ import annotations

import math

import numpy as np

import nbla.functions as F
from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import cast, matmul, unary
from nbla.onnx._import.dtypes import FLOAT32, INT32, NARROW_FLOATS, DType
from nbla.onnx._import.movement import reshape
from nbla.onnx._import.sampling import clamp
from nbla.onnx._import.tensor import Constant, Tensor, call

UINT8 = np.dtype(np.uint8)
_BYTES = {np.dtype(np.int8), UINT8}
_LEAST_WEIGHTS = 1024
"""Fewer take neither time nor memory. It is ``least_rounded_weights`` of the core."""
_LEAST_FILTERS = 64
"""A convolution's weights work on many pixels. It is ``least_level_filters`` of the core."""
MOST_TERMS = (2**31 - 1) // 255**2
"""Of a sum in the integer kernels."""


class Levels(Tensor):
    """Bytes that were rounded in the graph, with one zero point."""

    def __init__(self, dtype: DType, levels: Tensor, zero_point: Tensor, centred: Tensor) -> None:
        super().__init__(dtype, levels.variable)
        self.zero_point, self.centred = zero_point, centred


def is_weight(x: Tensor) -> bool:
    """Whether they are bytes that the graph is to read as they are."""
    least = _LEAST_FILTERS if x.ndim >= 3 else _LEAST_WEIGHTS
    return x.array is not None and x.dtype in _BYTES and x.size >= least


def _whole(x: Tensor, low: int, high: int) -> Tensor:
    return clamp(unary("Rint", Tensor(FLOAT32, x.variable)), low, high)


def _single_number(zero_point: Tensor | None) -> int | None:
    if zero_point is None:
        return 0
    if zero_point.array is None or zero_point.size == 0 or zero_point.limits[0] != zero_point.limits[1]:
        return None
    return zero_point.limits[0]


def _around(zero: int, x: Tensor, dtype: DType) -> Tensor:
    low, high = (limit - zero for limit in dtypes.LIMITS[dtype])
    return Tensor(INT32, (_whole(x, low, high) + 0).variable, limits=(low, high))  # With no negative zero.


def rounded(x: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """The nearest levels of ``x``, which has been divided by its scale."""
    zero = _single_number(zero_point)
    if zero is not None and dtype in _BYTES and x.dtype in NARROW_FLOATS:
        differences = _around(zero, x, dtype)
        return Levels(dtype, differences + zero, Constant(zero, dtype), differences)
    whole = unary("Rint", x) if zero_point is None else unary("Rint", x) + cast(zero_point, x.dtype)
    saturated = clamp(whole, *dtypes.LIMITS[dtype]) + 0  # Integers have no negative zero.
    return Tensor(dtype, saturated.variable)


def rounded_at_run_time(x: Tensor, zero_point: Tensor) -> Levels:
    """The same, for a zero point that `rounded` has given."""
    zero = Tensor(FLOAT32, zero_point.variable)
    levels = clamp(unary("Rint", Tensor(FLOAT32, x.variable)) + zero, 0, 255)
    return Levels(UINT8, levels, zero_point, Tensor(INT32, (levels - zero).variable, limits=(-255, 255)))


def _is_own(zero_point: Tensor | None, x: Levels) -> bool:
    zero = _single_number(zero_point)
    return zero_point is x.zero_point or (zero is not None and zero == _single_number(x.zero_point))


def can_enter_kernels(x: Tensor, zero_point: Tensor | None) -> bool:
    """Whether the integer kernels take them as activations."""
    if x.dtype not in _BYTES or x.array is not None or x.is_empty:
        return False
    return _single_number(zero_point) is not None or (isinstance(x, Levels) and _is_own(zero_point, x))


def centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """``x - zero_point``, as int32."""
    zero = _single_number(zero_point)
    if isinstance(x, Levels) and _is_own(zero_point, x):
        return x.centred
    if is_weight(x):
        low, high = dtypes.LIMITS[x.dtype]
        if zero_point is None or zero is not None:
            zero = zero or 0
            return Tensor(INT32, F.add_scalar(x.variable, -zero), limits=(low - zero, high - zero))
        differences = F.sub2(x.variable, _whole(zero_point, low, high).variable)
        return Tensor(INT32, differences, limits=(low - high, high - low))
    if zero is not None and can_enter_kernels(x, zero_point):
        return _around(zero, cast(x, INT32) - zero, x.dtype)
    if zero_point is None or zero == 0:
        return cast(x, INT32)
    if x.foldable is not None and zero_point.array is not None:
        return Constant(x.foldable.astype(INT32) - zero_point.array, INT32)
    return cast(x, INT32) - cast(zero_point, INT32)


def centred_again(differences: Tensor, x: Tensor, zero_point: Tensor | None) -> Tensor:
    """For elements of ``centred(x, zero_point)`` that have been moved or padded, so the planner lost them."""
    zero = _single_number(zero_point)
    if zero is not None:
        return _around(zero, differences, x.dtype)
    assert zero_point is not None
    return rounded_at_run_time(differences, zero_point).centred


def multiply(activations: Tensor, weights: Tensor) -> Tensor:
    """The exact product of centred levels, of which the weights are a matrix."""
    depth, columns = weights.shape
    largest = depth * max(map(abs, activations.limits)) * max(map(abs, weights.limits))
    if depth > MOST_TERMS or not activations.ndim or activations.shape[-1] != depth:
        return matmul(activations, weights)
    if largest <= dtypes.WHOLE_IN_FLOAT32[1]:
        floats = (Tensor(FLOAT32, x.variable) for x in (activations, weights))
        return Tensor(INT32, matmul(*floats).variable, limits=(-largest, largest))
    rows = activations.shape[:-1]
    a, b = reshape(activations, (1, math.prod(rows), depth)), reshape(weights, (1, depth, columns))
    sums = Tensor.typed(INT32, call("TypedMatMul", (a.variable, b.variable), "int32"), (-largest, largest))
    return reshape(sums, (*rows, columns))
