"""The layers of networks: products, convolutions, poolings, normalisations and recurrences."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla.graph.polynomials import maximum, one_if_less
from nbla.onnx._export.converters import linear_algebra, normalization, random, recurrent, windows
from nbla.onnx._export.shapes import broadcast_shapes, with_size
from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, expands

_TANH, _RELU, _GRU, _LSTM = range(4)  # kernels::Cell


@expands("Affine")
def affine(g: Translator, x: Tensor, weight: Tensor, bias: Tensor | None, base_axis: int) -> Tensor:
    rows, (features, *outputs) = x.shape[:base_axis], weight.shape
    matrices = g.reshape(x, (math.prod(rows), features)), g.reshape(weight, (features, math.prod(outputs)))
    y = linear_algebra.matmul(g, *matrices, bias and g.reshape(bias, [math.prod(outputs)]))
    return g.reshape(y, (*rows, *outputs))


@expands("Einsum")
def einsum(g: Translator, *operands: Tensor, equation: str) -> Tensor:
    """ONNX gets a letter for each axis, and no axis of size 1 that is broadcast."""
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(c for c in terms if c.isalpha() and terms.count(c) == 1))
    pairs = list(zip(terms.split(","), operands, strict=True))
    unnamed = [x.ndim - len(term.replace("...", "")) for term, x in pairs]
    spare = [c for c in string.ascii_letters if c not in equation][: max(unnamed)]
    labels = [
        term.replace("...", "".join(spare[len(spare) - n :]))
        for (term, _), n in zip(pairs, unnamed, strict=True)
    ]
    sizes: dict[str, Any] = {}
    for term, x in zip(labels, operands, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            [sizes[label]] = broadcast_shapes([sizes.get(label, 1)], [size])
    spread = [
        g.broadcast(x, [sizes[label] for label in term]) for term, x in zip(labels, operands, strict=True)
    ]
    result = result.replace("...", "".join(spare))
    return g.node(
        "Einsum", *spread, equation=f"{','.join(labels)}->{result}", shaped=[sizes[c] for c in result]
    )


@expands("Convolution", "Deconvolution")
def convolution(
    g: Translator,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    base_axis: int,
    channel_last: bool,
    output_padding: Ints | None = None,
    **window: Any,
) -> Tensor:
    """Only a deconvolution has ``output_padding``."""
    batch = x.shape[:base_axis]
    x = g.reshape(x, (math.prod(batch), *x.shape[base_axis:]))
    if channel_last:
        x, weight = g.move_axis(x, -1, 1), g.move_axis(weight, -1, 1)
    reach = [d * (k - 1) + 1 for d, k in zip(window["dilation"], weight.shape[2:], strict=True)]
    axes = zip(x.shape[2:], reach, window["pad"], window["stride"], strict=True)
    if output_padding is None:
        space = [(size + 2 * p - r) // s + 1 for size, r, p, s in axes]
        y = windows.convolution(g, x, weight, bias, shape=(x.shape[0], weight.shape[0], *space), **window)
    else:
        space = [
            (size - 1) * s + r - 2 * p + more
            for (size, r, p, s), more in zip(axes, output_padding, strict=True)
        ]
        maps = weight.shape[1] * window["group"]
        y = windows.deconvolution(g, x, weight, bias, shape=(x.shape[0], maps, *space), **window)
    y = g.move_axis(y, 1, -1) if channel_last else y
    return g.reshape(y, batch + y.shape[1:])


@expands("AveragePooling", "SumPooling")
def pooling(
    g: Translator,
    x: Tensor,
    kernel: Ints,
    stride: Ints,
    ignore_border: bool,
    pad: Ints,
    channel_last: bool,
    including_pad: bool | None = None,
) -> Tensor:
    """Only an average has ``including_pad``."""
    shape = windows.pooled_shape(x.shape, kernel, stride, ignore_border, pad, channel_last)
    if axes := windows.free_whole_axes(x.shape, shape, kernel, pad, channel_last):
        return g.reduce("ReduceSum" if including_pad is None else "ReduceMean", x, axes)
    weights = {None: windows.SUM, False: windows.MEAN, True: windows.MEAN_WITH_PADDING}[including_pad]
    return windows.linear_pooling(g, x, None, kernel, stride, pad, channel_last, weights, False, shape)


@expands("GlobalAveragePooling")
def global_average_pooling(g: Translator, x: Tensor) -> Tensor:
    return g.reshape(g.reduce("ReduceMean", x, range(2, x.ndim)), (*x.shape[:2], 1, 1))


def _other_axes(x: Tensor, axes: Ints) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in axes and axis - x.ndim not in axes]


@expands("BatchNormalization")
def batch_normalization(g: Translator, *inputs: Any, **arguments: Any) -> Sequence[Tensor] | None:
    """Only the running variance uses a size: it is unbiased, and a single sample leaves it as it is."""
    if not arguments["batch_stat"]:
        return g.expand_in_core("BatchNormalization", inputs, arguments)
    x, beta, gamma, old_mean, old_variance = inputs
    axes, rate = _other_axes(x, arguments["axes"]), 1 - arguments["decay_rate"]
    beta, gamma = None if arguments["no_bias"] else beta, None if arguments["no_scale"] else gamma
    y, mean, variance = normalization.standardize(g, x, beta, gamma, axes, arguments["eps"])
    count = math.prod(x.shape[axis] for axis in axes)
    change = variance * (count / maximum(count - 1, 1)) - old_variance * one_if_less(1, count)
    return [y, mean, variance, old_mean + (mean - old_mean) * rate, old_variance + change * rate]


@expands("GroupNormalization")
def group_normalization(
    g: Translator,
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    num_groups: int,
    channel_axis: int,
    batch_axis: Ints,
    eps: float,
    no_scale: bool,
    no_bias: bool,
) -> list[Tensor]:
    channels, size = channel_axis % x.ndim, x.shape[channel_axis] // num_groups
    learned, axes = (
        (None if no_bias else beta, None if no_scale else gamma),
        _other_axes(x, [*batch_axis, channels]),
    )
    y, *statistics = normalization.standardize_groups(g, x, *learned, axes, eps, channels, size)
    shape = statistics[0].shape
    groups = (*shape[:channels], num_groups, size, *shape[channels + 1 :])
    return [y, *(g.slice(g.reshape(each, groups), channels + 1, 0, 1) for each in statistics)]


@expands("MeanSubtraction")
def mean_subtraction(
    g: Translator, x: Tensor, mean: Tensor, batches: Tensor, base_axis: int, update_running_mean: bool
) -> list[Tensor]:
    if not update_running_mean:
        return [x - mean]
    count = g.apply("AddScalar", batches, val=1.0, inplace=False)
    batch_mean = g.reduce("ReduceMean", x, range(base_axis % x.ndim), keep_dims=False)
    new_mean = mean + (batch_mean - mean) / g.reshape(count, ())
    return [x - new_mean, new_mean, g.cast(count, np.int32)]


def _part(g: Translator, x: Tensor, *indices: int) -> Tensor:
    for axis, index in enumerate(indices):
        x = g.slice(x, axis, index, index + 1)
    return g.reshape(x, x.shape[len(indices) :])


def _recurrent_network(
    cell: int,
    g: Translator,
    x: Tensor,
    *arrays: Any,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    training: bool,
    nonlinearity: str = "",
) -> list[Tensor]:
    *first_states, first_weight, weight, bias = arrays
    cell, directions = _RELU if nonlinearity == "relu" else cell, range(1 + bidirectional)
    width, last_states = math.prod(first_weight.shape[1:-1]), []
    for layer in range(num_layers):
        x = random.dropout(g, x, dropout) if training and layer else x
        sequences = []
        for direction in directions:
            h, c, *_ = *(_part(g, state, layer, direction) for state in first_states), None
            matrix = _part(g, weight, layer - 1, direction) if layer else _part(g, first_weight, direction)
            gate_bias = state_bias = None
            if bias is not None:
                row = g.reshape(_part(g, bias, layer, direction), [math.prod(bias.shape[2:])])
                gate_bias = g.slice(row, 0, 0, width)
                state_bias = g.slice(row, 0, width, row.shape[0]) if cell == _GRU else None
            matrix = g.reshape(matrix, (width, matrix.shape[-1]))
            y, *states = recurrent.recurrent_layer(
                g, x, h, c, matrix, gate_bias, state_bias, cell, direction == 1
            )
            sequences.append(y)
            last_states.append([g.reshape(state, (1, *state.shape)) for state in states])
        x = g.concatenate(sequences, 2)
    shape = with_size(first_states[0].shape, 2, x.shape[1])
    return [x, *(g.reshape(g.concatenate(states, 0), shape) for states in zip(*last_states, strict=True))]


for _kind, _cell in (("RNN", _TANH), ("GRU", _GRU), ("LSTM", _LSTM)):
    expands(_kind)(functools.partial(_recurrent_network, _cell))
