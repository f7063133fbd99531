"""The ops that ONNX Runtime's quantizer writes beside ONNX's own."""

from __future__ import annotations

import math
from typing import Any, Literal

import nbla.functions as F
from nbla.onnx._import.arithmetic import cast, matmul, mean, unary, where
from nbla.onnx._import.dtypes import FLOAT32, DType
from nbla.onnx._import.levels import UINT8
from nbla.onnx._import.movement import concatenate, cut, gather, move_axis, reshape, stack
from nbla.onnx._import.ops import microsoft_fused as fused
from nbla.onnx._import.ops.activation import along_one_axis
from nbla.onnx._import.ops.pooling import average_pool
from nbla.onnx._import.ops.quantization import (
    dequantize,
    is_no_weight,
    matmul_integer,
    quantize,
    quantize_dynamically,
    requantized,
)
from nbla.onnx._import.program import Node, UnsupportedError
from nbla.onnx._import.registry import MICROSOFT, converter
from nbla.onnx._import.tensor import Constant, Tensor, call
from nbla.onnx._import.window import AutoPad, Sizes


@converter("QuantizeLinear", domain=MICROSOFT)
def quantize_along(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return quantize(x, scale, zero_point, axis=axis)


@converter("DequantizeLinear", domain=MICROSOFT, foldable=is_no_weight)
def dequantize_along(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    return dequantize(x, scale, zero_point, axis=axis)


def _to_levels(y: Tensor, scale: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    return quantize(y, scale, zero_point or Constant(0, dtype))


@converter("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = cast(matmul_integer(a, b, a_zero, b_zero), FLOAT32) * (a_scale * b_scale)
    return Tensor(a_scale.dtype, fused.with_bias(y, bias).variable)


@converter("DynamicQuantizeMatMul", domain=MICROSOFT)
def quantize_and_multiply(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, a_scale, a_zero = quantize_dynamically(a)
    return matmul_to_float(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@converter("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(move_axis(a, 0, 1) if transA else a, b, a_zero, b_zero, transposes_b=bool(transB))
    sums, scale = fused.with_bias(sums, c), a_scale * alpha * b_scale
    if y_scale is None:
        return cast(sums, FLOAT32) * scale
    return requantized(sums, scale, y_scale, y_zero or Constant(0, a.dtype))


@converter("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantized_arithmetic(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    node: Node,
) -> Tensor:
    left, right = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    return _to_levels(left + right if node.op == "QLinearAdd" else left * right, y_scale, y_zero, a.dtype)


@converter("QLinearSigmoid", domain=MICROSOFT)
def quantized_sigmoid(
    x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _to_levels(unary("Sigmoid", dequantize(x, scale, zero)), y_scale, y_zero, x.dtype)


@converter("QLinearLeakyRelu", domain=MICROSOFT)
def quantized_leaky_relu(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    y = Tensor(FLOAT32, F.leaky_relu(dequantize(x, scale, zero).variable, alpha))
    return _to_levels(y, y_scale, y_zero, x.dtype)


@converter("QLinearSoftmax", domain=MICROSOFT)
def quantized_softmax(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    values, axis = dequantize(x, scale, zero), x.axis(axis)
    if opset < 13:  # All the axes from that one on go together.
        values = reshape(values, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return quantize(reshape(along_one_axis("Softmax", values, axis), x.shape), y_scale, y_zero)


@converter("QLinearGlobalAveragePool", domain=MICROSOFT)
def quantized_global_average_pool(
    x: Tensor, scale: Tensor, zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    axes = range(1, x.ndim - 1) if channels_last else range(2, x.ndim)
    return quantize(mean(dequantize(x, scale, zero), axes), y_scale, y_zero)


@converter("QLinearAveragePool", domain=MICROSOFT)
def quantized_average_pool(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    kernel_shape: list[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sizes = None,
    strides: Sizes = None,
    node: Node,
) -> Tensor:
    if ceil_mode and count_include_pad:
        raise UnsupportedError("ceil_mode is not supported together with count_include_pad")
    channels = -1 if channels_last else 1
    y = average_pool(
        move_axis(dequantize(x, scale, zero), channels, 1),
        auto_pad=auto_pad,
        kernel_shape=kernel_shape,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
        node=node,
    )
    return _to_levels(move_axis(y, 1, channels), y_scale, y_zero, x.dtype)


@converter("QLinearConcat", domain=MICROSOFT)
def quantized_concat(y_scale: Tensor, y_zero: Tensor, *operands: Tensor, axis: int) -> Tensor:
    if len(operands) % 3:
        raise ValueError("each of its inputs must come with a scale and a zero point")
    parts = [dequantize(*operands[place : place + 3]) for place in range(0, len(operands), 3)]
    return quantize(concatenate(parts, parts[0].axis(axis)), y_scale, y_zero)


@converter("QLinearWhere", domain=MICROSOFT)
def quantized_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    return quantize(
        where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), y_scale, y_zero
    )


@converter("QAttention", domain=MICROSOFT, outputs=2)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = fused.MASKED_SCORE,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    node: Node,
) -> Any:
    return fused.attend(
        matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias),
        mask,
        past,
        None,
        heads=num_heads,
        widths=None,
        scale=scale,
        masked_score=mask_filter_value,
        is_causal=bool(unidirectional),
        node=node,
    )


@converter("QEmbedLayerNormalization", domain=MICROSOFT, outputs=2)
def quantized_embed_layer_normalization(
    tokens: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = dequantize(gather(word_table, tokens, 0), word_scale, word_zero)
    total += dequantize(gather(position_table, fused.positions_of(tokens), 0), position_scale, position_zero)
    if segments is not None:
        if segment_table is None or segment_scale is None:
            raise ValueError("it has segment_ids, but no segment_embedding or no scale for it")
        total += dequantize(gather(segment_table, segments, 0), segment_scale, segment_zero)
    factor, offset = dequantize(gamma, gamma_scale, gamma_zero), dequantize(beta, beta_scale, beta_zero)
    return fused.layer_normalized(total, factor, offset, epsilon), fused.mask_lengths(tokens, mask)


def _unpacked(packed: Tensor, rows: int, bits: int) -> Tensor:
    """A matrix of the numbers in some bytes, lowest bits first. The graph keeps the bytes."""
    rest, parts = Tensor(FLOAT32, F.reshape(packed.variable * 1, (rows, packed.size // rows))), []
    for _ in range(8 // bits - 1):
        higher = unary("Floor", rest / 2**bits)
        parts.append(rest - higher * 2**bits)
        rest = higher
    return reshape(stack([*parts, rest], 2), (rows, packed.size // rows * 8 // bits))


# `accuracy_level` permits less accuracy than float32, and asks for none.
@converter("MatMulNBits", domain=MICROSOFT)
def matmul_few_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    group_of_rows: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> Tensor:
    if group_of_rows is not None:
        raise UnsupportedError("its input g_idx is not supported")
    blocks = -(-K // max(block_size, 1))
    if min(K, N, block_size) < 1 or b.dtype != UINT8 or 8 * b.size != N * blocks * block_size * bits:
        raise ValueError(
            f"B is {b}, which does not hold {N} columns of {K} weights in blocks of {block_size}"
        )
    if zero_points is not None and not zero_points.is_float:
        zero_points = cut(_unpacked(zero_points, N, bits), {1: slice(blocks)})
    levels = reshape(b, (N, blocks, block_size * bits // 8))
    parts = (
        levels.variable if levels.array is not None else call("TypedCast", (levels.variable,), "uint8"),
        reshape(scales, (N, blocks)).variable,
        None if zero_points is None else reshape(zero_points, (N, blocks)).variable,
    )
    return fused.with_bias(matmul(a, Tensor(a.dtype, call("DequantizeBlocks", parts, bits, K))), bias)
