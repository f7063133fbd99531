"""Folding what scales and shifts each channel into the weight and the bias of the layer before it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.micro.nnb.functions import PRODUCTS
from nbla.micro.nnb.network import NnbFunction, NnbNetwork, NnbVariable


def _scale_and_shift(function: NnbFunction) -> tuple[NDArray[Any], NDArray[Any]] | None:
    constants = [x.values.astype(np.float64) for x in function.inputs[1:] if x.values is not None]
    if len(constants) != len(function.inputs) - 1:
        return None
    if function.kind == "BatchNormalization":
        beta, gamma, mean, variance = constants
        scale = gamma / np.sqrt(variance + function.arguments["eps"])
        return scale, beta - mean * scale
    if function.kind == "Mul2":
        return constants[0], np.zeros_like(constants[0])
    return (np.ones_like(constants[0]), constants[0]) if function.kind == "Add2" else None


def _absorb(layer: NnbFunction, scale: NDArray[Any], shift: NDArray[Any]) -> bool:
    x, weight, bias = layer.inputs
    axis, channels = layer.arguments["base_axis"], bias.size
    if weight.values is None or bias.values is None or not np.isfinite([scale, shift]).all():
        return False
    if scale.size != scale.shape[axis] or scale.size not in (1, channels):
        return False
    scale, shift = (np.broadcast_to(array.ravel(), channels) for array in (scale, shift))
    if layer.kind == "Deconvolution":  # The weight's axes are groups, inputs and outputs.
        groups = layer.arguments["group"]
        rows = weight.values.reshape(groups, weight.shape[0] // groups, weight.shape[1], -1)
        scaled = rows * scale.reshape(groups, 1, -1, 1)
    else:
        scaled = weight.values.reshape(channels, -1) * scale[:, None]
    arrays = (scaled.reshape(weight.shape), bias.values * scale + shift)
    layer.inputs = [x, *(NnbVariable(array.shape, values=array.astype(np.float32)) for array in arrays)]
    return True


def fold_into_layers(network: NnbNetwork) -> None:
    reads = Counter([*(x for function in network.functions for x in function.inputs), *network.outputs])
    layers: dict[NnbVariable, NnbFunction] = {}
    kept = []
    for function in network.functions:
        x, y = function.inputs[0], function.outputs[0]
        layer = layers.get(x) if reads[x] == 1 else None
        if layer and x.shape == y.shape and (terms := _scale_and_shift(function)) and _absorb(layer, *terms):
            layer.outputs, layers[y] = [y], layer
            continue
        kept.append(function)
        if function.kind in PRODUCTS:
            layers[y] = function
    network.functions = kept
