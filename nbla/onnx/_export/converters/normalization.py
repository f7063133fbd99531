"""The normalisations that ONNX has. The core writes all the others in terms of these."""

from __future__ import annotations

import numpy as np

from nbla.onnx._export.tensor import Ints, Shape, Tensor
from nbla.onnx._export.translator import Translator, converts


def _gain_and_offset(g: Translator, gamma: Tensor | None, beta: Tensor | None, shape: Shape) -> list[Tensor]:
    return [
        g.reshape(given, shape) if given else g.constant(np.full(shape, neutral, np.float32))
        for given, neutral in ((gamma, 1), (beta, 0))
    ]


def _scaled(x: Tensor, gamma: Tensor | None, beta: Tensor | None) -> Tensor:
    x = x * gamma if gamma else x
    return x + beta if beta else x


@converts("BatchNormalization")
def batch_normalization(
    g: Translator,
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    axes: Ints,
    decay_rate: float,
    eps: float,
    batch_stat: bool,
    no_scale: bool,
    no_bias: bool,
) -> Tensor | None:
    if batch_stat or [axis % x.ndim for axis in axes] != [1]:
        return None
    channels = x.shape[1:2]
    learned = _gain_and_offset(g, None if no_scale else gamma, None if no_bias else beta, channels)
    statistics = g.reshape(mean, channels), g.reshape(variance, channels)
    return g.node(
        "BatchNormalization", x, *learned, *statistics, epsilon=eps, momentum=decay_rate, shaped=x.shape
    )


@converts("Standardize")
def standardize(
    g: Translator, x: Tensor, beta: Tensor | None, gamma: Tensor | None, axes: Ints, eps: float
) -> list[Tensor]:
    mean = g.reduce("ReduceMean", x, axes)
    centred = x - mean
    variance = g.reduce("ReduceMean", centred * centred, axes)
    first = x.ndim - len(axes)
    is_trailing = bool(axes) and list(axes) == list(range(first, x.ndim))
    shapes = {parameter.shape for parameter in (beta, gamma) if parameter}
    if is_trailing and first == 2 and shapes == {(1, x.shape[1]) + (1,) * len(axes)}:
        learned = _gain_and_offset(g, gamma, beta, x.shape[1:2])
        y = g.node("InstanceNormalization", x, *learned, epsilon=eps, shaped=x.shape)
    elif is_trailing and first > 0 and g.opset >= 17 and shapes == {(1,) * first + x.shape[first:]}:
        learned = _gain_and_offset(g, gamma, beta, x.shape[first:])
        y = g.node("LayerNormalization", x, *learned, axis=first, epsilon=eps, shaped=x.shape)
    else:
        y = _scaled(centred / g.elementwise("Sqrt", variance + eps), gamma, beta)
    return [y, mean, variance]


@converts("StandardizeGroups")
def standardize_groups(
    g: Translator,
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    axes: Ints,
    eps: float,
    channel_axis: int,
    group_size: int,
) -> list[Tensor]:
    def in_groups(shape: Shape) -> Shape:
        return (
            *shape[:channel_axis],
            shape[channel_axis] // group_size,
            group_size,
            *shape[channel_axis + 1 :],
        )

    within = sorted([channel_axis + 1, *(axis + (axis > channel_axis) for axis in axes)])
    grouped = g.reshape(x, in_groups(x.shape))
    y, *statistics = standardize(g, grouped, None, None, within, eps)
    if channel_axis == 1 and len(axes) == x.ndim - 2 and 0 not in axes:  # One pass instead of five.
        neutral = _gain_and_offset(g, None, None, grouped.shape[1:2])
        y = g.node("InstanceNormalization", grouped, *neutral, epsilon=eps, shaped=grouped.shape)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    statistics = [g.reshape(g.broadcast(numbers, in_groups(shape)), shape) for numbers in statistics]
    return [_scaled(g.reshape(y, x.shape), gamma, beta), *statistics]
