"""Quantized tensors. Their sums are exact."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla.onnx._import import dtypes, levels
from nbla.onnx._import.arithmetic import cast, equal, matmul, maximum, minimum, reduce, where
from nbla.onnx._import.dtypes import FLOAT32, FLOAT64
from nbla.onnx._import.levels import UINT8, can_enter_kernels, centred, is_weight, rounded
from nbla.onnx._import.movement import along, cut, gather, move_axis, reshape, stack
from nbla.onnx._import.ops.convolution import conv, convolve_exactly, windows_of
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.tensor import Constant, Tensor
from nbla.onnx._import.window import AutoPad, Sizes, Window, padded, taps


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, so that it broadcasts against ``x``."""
    if block_size:
        axis = x.axis(axis)
        if is_weight(x):  # A constant would be as large as the weights are in float32.
            setting = Tensor(setting.dtype, setting.variable)
        return gather(setting, Constant(np.arange(int(x.shape[axis])) // block_size), axis)
    if setting.size == 1:
        return reshape(setting, ())
    if setting.shape != (x.shape[x.axis(axis)],):
        raise ValueError(
            f"a scale or zero point of shape {setting.shape} does not fit axis {axis} of {x.shape}"
        )
    return along(setting, x.axis(axis), x.ndim)


# `saturate` applies to 8-bit floats alone.
@converter("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
    precision: ElementType = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = (
        dtypes.from_code(output_dtype) if output_dtype else UINT8 if zero_point is None else zero_point.dtype
    )
    working = dtypes.from_code(precision) if precision else scale.dtype if scale.is_float else FLOAT64
    quotient = cast(x, working) / _spread(cast(scale, working), x, axis, block_size)
    if working.itemsize == 2:  # The quotient is rounded to that precision before it is made whole.
        quotient = cast(cast(cast(quotient, FLOAT32), working), FLOAT32)
    return rounded(quotient, zero_point and _spread(zero_point, x, axis, block_size), dtype)


@converter("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least = minimum(reduce("Minimum2", x, range(x.ndim), keepdims=False), 0)
    span = maximum(reduce("Maximum2", x, range(x.ndim), keepdims=False), 0) - least
    scale = where(equal(span, 0), 1, span / 255)
    zero_point = rounded(-least / scale, None, UINT8)
    return levels.rounded_at_run_time(x / scale, zero_point), scale, zero_point


def is_no_weight(x: Tensor, *_: Any) -> bool:
    return not is_weight(x)


@converter("DequantizeLinear", foldable=is_no_weight)
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
) -> Tensor:
    zero = zero_point and _spread(zero_point, x, axis, block_size)
    if x.dtype.itemsize == 1:
        values = Tensor(FLOAT32, centred(x, zero).variable)
    else:
        values = (
            cast(x, FLOAT32) if zero is None or zero.number == 0 else cast(x, FLOAT32) - cast(zero, FLOAT32)
        )
    y = values * _spread(cast(scale, FLOAT32), x, axis, block_size)
    return Tensor(dtypes.from_code(output_dtype) if output_dtype else scale.dtype, y.variable)


def _by_rows(setting: Tensor, a: Tensor) -> Tensor:
    return along(setting, 0, min(a.ndim, 2)) if setting.ndim == 1 else setting


@converter("MatMulInteger")
def matmul_integer(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    *,
    transposes_b: bool = False,
) -> Tensor:
    a_zero = a_zero and _by_rows(a_zero, a)
    in_kernels = can_enter_kernels(a, a_zero) and is_weight(b) and b.ndim == 2
    if transposes_b:
        weights = move_axis(centred(b, b_zero and along(b_zero, 0, 2)), 0, 1)
    else:
        weights = centred(b, b_zero)
    return (levels.multiply if in_kernels else matmul)(centred(a, a_zero), weights)


def requantized(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    return rounded(cast(sums, FLOAT32) * (scale / cast(y_scale, FLOAT32)), y_zero, y_zero.dtype)


@converter("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    scale = _by_rows(cast(a_scale, FLOAT32), a) * cast(b_scale, FLOAT32)
    return requantized(matmul_integer(a, b, a_zero, b_zero), scale, _by_rows(y_scale, a), _by_rows(y_zero, a))


def _patches(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """With a last axis over the channels and taps of each window."""
    whole = padded(x, windows, 0)
    patches = stack([cut(whole, key) for key in taps(windows)], 2)
    return move_axis(reshape(patches, (x.shape[0], math.prod(patches.shape[1:3]), *patches.shape[3:])), 1, -1)


@converter("ConvInteger")
def conv_integer(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    windows = windows_of(x, weight, kernel_shape, auto_pad, pads, strides, dilations)
    images, filters = centred(x, x_zero), centred(weight, weight_zero and along(weight_zero, 0, weight.ndim))
    if not (
        can_enter_kernels(x, x_zero) and is_weight(weight) and group == 1 and x.shape[1] == weight.shape[1]
    ):
        return convolve_exactly(images, filters, windows, group)
    matrix = move_axis(reshape(filters, (weight.shape[0], math.prod(weight.shape[1:]))), 0, 1)
    patches = levels.centred_again(_patches(images, windows), x, x_zero)
    return move_axis(levels.multiply(patches, matrix), -1, 1)


@converter("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    windows = windows_of(x, weight, kernel_shape, auto_pad, pads, strides, dilations)
    terms, has_kernel = math.prod(weight.shape[1:]), len(windows) <= 3 and not x.is_empty
    window: dict[str, Any] = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    is_fixed = is_weight(weight) and all(
        c.array is not None for c in (x_scale, weight_scale, y_scale, y_zero)
    )
    if has_kernel and is_fixed and can_enter_kernels(x, x_zero) and terms <= levels.MOST_TERMS:
        # In the QDQ form, the planner keeps the results in bytes.
        offset = bias and cast(bias, FLOAT32) * (x_scale * reshape(weight_scale, (weight_scale.size,)))
        reals = dequantize(x, x_scale, x_zero), dequantize(weight, weight_scale, weight_zero, axis=0)
        y = quantize(Tensor(FLOAT32, conv(*reals, offset, group=group, **window)), y_scale, y_zero)
        # The kernel rounds only what is dequantized next, so those who read the levels get them from that.
        same = quantize(dequantize(y, y_scale, y_zero), y_scale, y_zero)
        return levels.Levels(y.dtype, same, y_zero, centred(y, y_zero))
    images, filters = centred(x, x_zero), centred(weight, along(weight_zero, 0, weight.ndim))
    # A depthwise convolution is a direct sum, of so few terms that float32 holds it.
    is_depthwise = group > 1 and weight.shape[1] == 1 and terms * 255**2 <= dtypes.WHOLE_IN_FLOAT32[1]
    if has_kernel and is_depthwise:
        floats = Tensor(FLOAT32, images.variable), Tensor(FLOAT32, filters.variable)
        sums = Tensor(FLOAT32, conv(*floats, bias and cast(bias, FLOAT32), group=group, **window))
    else:
        sums = convolve_exactly(images, filters, windows, group)
        sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    return requantized(sums, x_scale * along(weight_scale, 1, x.ndim), y_scale, y_zero)
