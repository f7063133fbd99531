"""The fused float ops that ONNX Runtime's optimizer writes, in the ops that they stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import nbla.functions as F
from nbla.onnx._import.arithmetic import cast, equal, matmul, mean, reduce, unary, where
from nbla.onnx._import.dtypes import FLOAT32, INT32, INT64
from nbla.onnx._import.movement import concatenate, cut, gather, move_axis, pick, reshape, stack
from nbla.onnx._import.ops.activation import along_one_axis, gelu, hard_sigmoid
from nbla.onnx._import.ops.convolution import conv
from nbla.onnx._import.ops.matmul import gemm
from nbla.onnx._import.program import Node, UnsupportedError
from nbla.onnx._import.registry import MICROSOFT, converter
from nbla.onnx._import.sampling import clamp
from nbla.onnx._import.tensor import Constant, Tensor, as_tensor, count_up, full
from nbla.onnx._import.window import AutoPad, Sizes

MASKED_SCORE = -10000.0
"""The default of the attribute ``mask_filter_value``."""


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@converter("Gelu", "BiasGelu", domain=MICROSOFT, float32=True)
def biased_gelu(x: Tensor, bias: Tensor | None = None) -> Any:
    return gelu(with_bias(x, bias), approximate="none")


@converter("FastGelu", domain=MICROSOFT, float32=True)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Any:
    return gelu(with_bias(x, bias), approximate="tanh")


@converter("QuickGelu", domain=MICROSOFT, float32=True)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Any:
    return F.swish(x.variable) if alpha == 1 else x.variable * F.sigmoid(x.variable * alpha)


@converter("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, transposes_batch: int, transposes: int) -> Tensor:
        x = move_axis(x, 0, -2) if transposes_batch else x
        return move_axis(x, -1, -2) if transposes and x.ndim > 1 else x

    y = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


Activation: TypeAlias = Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip"]


def _activated(x: Tensor, activation: Activation, numbers: Sequence[float]) -> Any:
    if len(numbers) < {"LeakyRelu": 1, "HardSigmoid": 2, "Clip": 2}.get(activation, 0):
        raise ValueError(f"its activation {activation} needs more parameters than {list(numbers)}")
    if activation == "LeakyRelu":
        return F.leaky_relu(x.variable, numbers[0])
    if activation == "HardSigmoid":
        return hard_sigmoid(x, alpha=numbers[0], beta=numbers[1])
    if activation == "Clip":
        return F.relu6(x.variable) if list(numbers) == [0, 6] else clamp(x, numbers[0], numbers[1])
    return F.relu(x.variable) if activation == "Relu" else unary(activation, x)


@converter("FusedGemm", domain=MICROSOFT, float32=True)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: Activation,
    activation_alpha: float = math.nan,
    activation_beta: float = math.nan,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    y = as_tensor(gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB), a.dtype)
    return _activated(y, activation, [n for n in (activation_alpha, activation_beta) if not math.isnan(n)])


@converter("FusedConv", domain=MICROSOFT, float32=True)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: Activation,
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    group: int = 1,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Any:
    window = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = as_tensor(conv(x, weight, bias, auto_pad=auto_pad, group=group, **window), x.dtype)
    return _activated(with_bias(y, addend), activation, activation_params)


@converter("SimplifiedLayerNormalization", float32=True)
def rms_normalization(
    x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    return x / unary("Sqrt", mean(x * x, range(x.axis(axis), x.ndim)) + epsilon) * gamma


def layer_normalized(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float) -> Tensor:
    """Over the last axis."""
    if x.is_empty:
        return x
    shape = (*(1,) * (x.ndim - 1), x.shape[-1])
    offset = None if beta is None else reshape(beta, shape).variable
    y = F.layer_normalization(
        x.variable, offset, reshape(gamma, shape).variable, list(range(x.ndim - 1)), epsilon
    )
    return Tensor(x.dtype, y)


def _refuse_statistics(node: Node) -> None:
    if any(node.outputs[1:3]):
        raise UnsupportedError("its outputs mean and inv_std_var are not supported")


@converter("SkipLayerNormalization", domain=MICROSOFT, float32=True, outputs=4)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> Any:
    _refuse_statistics(node)
    total = with_bias(x, bias) + skip
    return layer_normalized(total, gamma, beta, epsilon), None, None, total


@converter("SkipSimplifiedLayerNormalization", domain=MICROSOFT, float32=True, outputs=4)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12, node: Node
) -> Any:
    _refuse_statistics(node)
    total = with_bias(x, bias) + skip
    return rms_normalization(total, gamma, epsilon=epsilon), None, None, total


def positions_of(tokens: Tensor) -> Tensor:
    if tokens.ndim != 2:
        raise ValueError(f"input_ids must have the shape (batch, sequence), got {tokens.shape}")
    return reshape(count_up(tokens.shape[1]), (1, tokens.shape[1]))


def mask_lengths(tokens: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return full(tokens.shape[:1], 0, INT32)
    return reduce("Add2", cast(equal(mask, 1), INT32), [1], keepdims=False)


@converter("EmbedLayerNormalization", domain=MICROSOFT, outputs=3)
def embed_layer_normalization(
    tokens: Tensor,
    segments: Tensor | None,
    word_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> Any:
    total = gather(word_table, tokens, 0) + gather(position_table, positions or positions_of(tokens), 0)
    if segments is not None:
        if segment_table is None:
            raise ValueError("it has segment_ids, but no segment_embedding")
        total = total + gather(segment_table, segments, 0)
    return layer_normalized(total, gamma, beta, epsilon), mask_lengths(tokens, mask), total


def _visible_keys(mask: Tensor, batch: int, keys: int) -> Tensor:
    """In a shape that broadcasts against the scores, which are (batch, heads, queries, keys)."""
    if mask.ndim in (2, 3):
        return reshape(mask > 0, (mask.shape[0], 1, mask.shape[1] if mask.ndim == 3 else 1, mask.shape[-1]))
    if mask.shape != (batch,) and mask.shape != (2 * batch,):
        raise UnsupportedError(f"a mask_index of shape {mask.shape} is not supported for a batch of {batch}")
    bounds, places = reshape(cast(mask, INT64), (mask.size, 1, 1, 1)), count_up(keys)
    if mask.shape == (batch,):
        return places < bounds
    ends, starts = cut(bounds, {0: slice(batch)}), cut(bounds, {0: slice(batch, None)})
    return where(places < ends, places >= starts, Constant(False))


def attend(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
    *,
    heads: int,
    widths: list[int] | None,
    scale: float,
    masked_score: float,
    is_causal: bool,
    node: Node,
) -> tuple[Tensor, ...]:
    """The result and, if the node has that output, all keys and values. ``projected`` has q, k and v."""
    widths = widths or [projected.shape[-1] // 3] * 3
    fits = len(widths) == 3 and sum(widths) == projected.shape[-1] and heads > 0
    if projected.ndim != 3 or not fits or any(width <= 0 or width % heads for width in widths):
        raise ValueError(
            f"its projections of shape {projected.shape} do not split into {heads} heads of q, k and v"
        )
    batch, queries = projected.shape[:2]

    def heads_of(part: int) -> Tensor:
        columns = cut(projected, {2: slice(sum(widths[:part]), sum(widths[: part + 1]))})
        return move_axis(reshape(columns, (batch, queries, heads, widths[part] // heads)), 1, 2)

    q, k, v = map(heads_of, range(3))
    if past is not None:
        k, v = concatenate([pick(past, 0, 0), k], 2), concatenate([pick(past, 0, 1), v], 2)
    keys, terms = k.shape[2], [] if score_bias is None else [score_bias]
    if mask is not None:
        terms.append(where(_visible_keys(mask, batch, keys), Constant(0, FLOAT32), masked_score))
    if is_causal:
        last_seen = reshape(count_up(keys), (keys, 1))
        last_seen = cut(last_seen, {0: slice(keys - queries, None)})
        terms.append(where(count_up(keys) <= last_seen, Constant(0, FLOAT32), -math.inf))
    scores = matmul(q, move_axis(k, 2, 3)) * (scale or 1 / math.sqrt(widths[0] // heads))
    weights = along_one_axis("Softmax", scores + sum(terms[1:], terms[0]) if terms else scores, 3)
    y = reshape(move_axis(matmul(weights, v), 1, 2), (batch, queries, widths[2]))
    return (y, stack([k, v], 0)) if any(node.outputs[1:]) else (y,)


@converter("Attention", domain=MICROSOFT, float32=True, outputs=2)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_length: Tensor | None = None,  # It is for a shared buffer alone.
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    mask_filter_value: float = MASKED_SCORE,
    unidirectional: int = 0,
    do_rotary: Literal[0] = 0,
    rotary_embedding_dim: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
    node: Node,
) -> Any:
    return attend(
        with_bias(matmul(x, weights), bias),
        mask,
        past,
        score_bias,
        heads=num_heads,
        widths=qkv_hidden_sizes,
        scale=scale,
        masked_score=mask_filter_value,
        is_causal=bool(unidirectional),
        node=node,
    )
