"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import nbla.functions as F
from nbla.graph.sizes import broadcast_shapes, surely_equal
from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import absolute, cast, combine, equal, mean, reduce, unary, where
from nbla.onnx._import.dtypes import FLOAT32, FLOAT64, NARROW_FLOATS
from nbla.onnx._import.movement import along, cut, pad, reshape
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.tensor import Constant, Tensor


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    centre = mean(x, axes)
    deviation = x - centre
    return centre, mean(deviation * deviation, axes)


def _normalized(x: Tensor, centre: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    return (x - centre) / unary("Sqrt", variance + epsilon)


def _has_kernel(*operands: Tensor | None) -> bool:
    return all(x is None or (x.dtype in NARROW_FLOATS and not x.is_empty) for x in operands)


@converter("BatchNormalization", since=7)
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    spatial: int = 1,
    training_mode: int = 0,
    node: Node,
) -> Any:
    """Before opset 14, it is the further outputs that ask for training."""
    given = [scale, bias, running_mean, running_variance]
    features = x.shape[1:2] if spatial else x.shape[1:]
    samples = reshape(x, (x.shape[0], math.prod(features), *x.shape[1 + len(features) :]))
    is_training = bool(training_mode) or any(node.outputs[1:])
    if not is_training and _has_kernel(x, *given):
        gamma, beta, centre, variance = (along(each, 1, samples.ndim).variable for each in given)
        y = F.batch_normalization(
            samples.variable, beta, gamma, centre, variance, eps=epsilon, batch_stat=False
        )
        return reshape(Tensor(x.dtype, y), x.shape)
    working = FLOAT64 if any(each.dtype == FLOAT64 for each in (x, *given)) else FLOAT32
    samples, further = cast(samples, working), []
    factor, offset, *statistics = (along(cast(each, working), 1, samples.ndim) for each in given)
    if is_training:
        present = _moments(samples, [0, *range(2, samples.ndim)])
        further = [
            old * momentum + new * (1 - momentum) for old, new in zip(statistics, present, strict=True)
        ]
        further, statistics = [*further, *present], list(present)
    if is_training and _has_kernel(x, *given):  # By this function, `compile` and `forward` know the mode.
        y = F.batch_normalization(samples.variable, offset.variable, factor.variable, None, None, eps=epsilon)
        normalized = Tensor(FLOAT32, y)
    else:
        normalized = _normalized(samples, statistics[0], statistics[1], epsilon) * factor + offset
    further = [reshape(cast(each, running_mean.dtype), running_mean.shape) for each in further]
    return reshape(cast(normalized, x.dtype), x.shape), *further


@converter("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Any:
    scale, bias = along(scale, 1, x.ndim), along(bias, 1, x.ndim)
    if _has_kernel(x):
        return F.instance_normalization(x.variable, bias.variable, scale.variable, eps=epsilon)
    return _normalized(x, *_moments(x, range(2, x.ndim)), epsilon) * scale + bias


@converter("GroupNormalization", since=21, float32=True)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: ElementType
) -> Any:
    if dtypes.from_code(stash_type) != FLOAT32 or x.is_empty:
        return NotImplemented
    beta, gamma = (along(each, 1, x.ndim).variable for each in (bias, scale))
    return F.group_normalization(x.variable, beta, gamma, num_groups, eps=epsilon)


@converter("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: ElementType,
    node: Node,
) -> Any:
    axis, stashed = x.axis(axis), dtypes.from_code(stash_type)
    shape = (1,) * axis + x.shape[axis:]
    gamma, beta = (
        each and reshape(each, broadcast_shapes(each.shape, (1,) * x.ndim)) for each in (scale, bias)
    )
    fits = all(each is None or surely_equal(each.shape, shape) for each in (gamma, beta))
    if fits and axis > 0 and stashed == FLOAT32 and _has_kernel(x) and not any(node.outputs[1:]):
        offset, factor = (None if each is None else each.variable for each in (beta, gamma))
        return F.layer_normalization(x.variable, offset, factor, list(range(axis)), epsilon)
    # The function body takes the variance as E[x^2] - E[x]^2, which cancels.
    working = cast(x, FLOAT64 if FLOAT64 in (x.dtype, stashed) else FLOAT32)
    centre, variance = _moments(working, range(axis, x.ndim))
    y = cast(_normalized(working, centre, variance, epsilon), x.dtype) * scale
    inverse_deviation = 1 / unary("Sqrt", variance + epsilon)
    return y if bias is None else y + bias, cast(centre, stashed), cast(inverse_deviation, stashed)


@converter("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    total = reduce("Add2", absolute(x) if p == 1 else x * x, [x.axis(axis)])
    total = where(equal(total, 0), 1, total)
    return x / (total if p == 1 else unary("Sqrt", total))


@converter("LRN")
def local_response_normalization(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    if size < 1:
        raise ValueError(f"size must be positive, got {size}")
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = pad(x * x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)], Constant(0, x.dtype))
    terms = [cut(squares, {1: slice(start, start + channels)}) for start in range(before + after + 1)]
    return x * combine("Pow2", sum(terms[1:], terms[0]) * (alpha / size) + bias, -beta)
