"""Quantized tensors. Their sums are exact, though no faster than those of floats."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import cast, matmul, unary
from nbla.onnx._import.dtypes import FLOAT32, FLOAT64, INT32, DType
from nbla.onnx._import.movement import along, gather, reshape
from nbla.onnx._import.ops.convolution import convolve_exactly, windows_of
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.sampling import clamp
from nbla.onnx._import.tensor import Constant, Tensor
from nbla.onnx._import.window import AutoPad, Sizes

_UINT8 = np.dtype(np.uint8)
_centred_weights: WeakKeyDictionary[Tensor, dict[object, Tensor]] = WeakKeyDictionary()
"""By their zero points, so that all graphs of a model share them."""


def _spread(setting: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, so that it broadcasts against ``x``."""
    if block_size:
        axis = x.axis(axis)
        return gather(setting, Constant(np.arange(int(x.shape[axis])) // block_size), axis)
    if setting.size == 1:
        return reshape(setting, ())
    if setting.shape != (x.shape[x.axis(axis)],):
        raise ValueError(
            f"a scale or zero point of shape {setting.shape} does not fit axis {axis} of {x.shape}"
        )
    return along(setting, x.axis(axis), x.ndim)


def _rounded(x: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    whole = unary("Rint", x) if zero_point is None else unary("Rint", x) + cast(zero_point, x.dtype)
    saturated = clamp(whole, *dtypes.LIMITS[dtype]) + 0  # Integers have no negative zero.
    return Tensor(dtype, saturated.variable)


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
        dtypes.from_code(output_dtype) if output_dtype else _UINT8 if zero_point is None else zero_point.dtype
    )
    working = dtypes.from_code(precision) if precision else scale.dtype if scale.is_float else FLOAT64
    quotient = cast(x, working) / _spread(cast(scale, working), x, axis, block_size)
    if working.itemsize == 2:  # The quotient is rounded to that precision before it is made whole.
        quotient = cast(cast(cast(quotient, FLOAT32), working), FLOAT32)
    return _rounded(quotient, zero_point and _spread(zero_point, x, axis, block_size), dtype)


@converter("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: ElementType = 0,
) -> Tensor:
    values = cast(x, FLOAT32)
    if zero_point is not None and zero_point.number != 0:
        values = values - _spread(cast(zero_point, FLOAT32), x, axis, block_size)
    y = values * _spread(cast(scale, FLOAT32), x, axis, block_size)
    return Tensor(dtypes.from_code(output_dtype) if output_dtype else scale.dtype, y.variable)


def _centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    if zero_point is None or zero_point.number == 0:
        return cast(x, INT32)
    if x.array is not None and zero_point.array is not None:
        known, key = _centred_weights.setdefault(x, {}), (zero_point.shape, zero_point.array.tobytes())
        if key not in known:
            known[key] = Constant(x.array.astype(np.int16) - zero_point.array)
        return cast(known[key], INT32)
    return cast(x, INT32) - cast(zero_point, INT32)


def _by_rows(setting: Tensor, a: Tensor) -> Tensor:
    return along(setting, 0, min(a.ndim, 2)) if setting.ndim == 1 else setting


@converter("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(_centred(a, a_zero and _by_rows(a_zero, a)), _centred(b, b_zero))


def _requantized(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero: Tensor) -> Tensor:
    return _rounded(cast(sums, FLOAT32) * (scale / cast(y_scale, FLOAT32)), y_zero, y_zero.dtype)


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
    return _requantized(
        matmul_integer(a, b, a_zero, b_zero), scale, _by_rows(y_scale, a), _by_rows(y_zero, a)
    )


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
    x, weight = _centred(x, x_zero), _centred(weight, weight_zero and along(weight_zero, 0, weight.ndim))
    return convolve_exactly(
        x, weight, windows_of(x, weight, kernel_shape, auto_pad, pads, strides, dilations), group
    )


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
    x, weight = _centred(x, x_zero), _centred(weight, along(weight_zero, 0, weight.ndim))
    sums = convolve_exactly(
        x, weight, windows_of(x, weight, kernel_shape, auto_pad, pads, strides, dilations), group
    )
    sums = sums if bias is None else sums + along(bias, 1, x.ndim)
    return _requantized(sums, x_scale * along(weight_scale, 1, x.ndim), y_scale, y_zero)
