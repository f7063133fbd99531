"""Pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray

from nbla.micro.arrays import StridedArray
from nbla.micro.layer import CLayer, SlidingWindow
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep
from nbla.micro.quantization import MOST_INT8_TERMS

_SUM, _MEAN, _MEAN_WITH_PADDING = range(3)  # kernels::PoolWeights
_MEAN_STEPS = 256  # An int8 mean is taken to this fraction of a step, and then rounded to its own scale.


@contextmanager
def window_taps(
    layer: CLayer,
    windows: Mapping[int, SlidingWindow],
    x: StridedArray,
    y: StridedArray,
    index: Sequence[str],
) -> Iterator[tuple[list[str], list[str]]]:
    """For the element of y at ``index``, each tap that is not in the padding, and its index in x."""
    taps, source = [], list(index)
    with ExitStack() as stack:
        for axis, window in windows.items():
            tap, source[axis] = stack.enter_context(
                layer.taps(index[axis], window, y.shape[axis], x.shape[axis])
            )
            taps.append(tap)
        yield taps, source


def _pooling(
    layers: LayerList, step: ProgramStep
) -> tuple[CLayer, StridedArray, StridedArray, dict[int, SlidingWindow]]:
    x, arguments = layers.read(step), step.arguments
    first = x.ndim - len(arguments["kernel"]) - arguments["channel_last"]
    settings = zip(arguments["kernel"], arguments["stride"], arguments["pad"], strict=True)
    windows = {
        first + i: SlidingWindow(taps, stride, 1, pad) for i, (taps, stride, pad) in enumerate(settings)
    }
    return layers.new_layer(step.owner), x, layers.result(step.outputs[0], x.order()), windows


def max_pooling(layers: LayerList, step: ProgramStep) -> None:
    layer, x, y, windows = _pooling(layers, step)
    start, kind, function = (
        ("-INFINITY", "float", "maximum") if x.unit is None else ("-255", "int32_t", "larger")
    )
    with layer.elements(y) as index:
        top = layer.variable("top", start, kind)
        with window_taps(layer, windows, x, y, index) as (_, source):
            layer.line(f"{top} = {function}({top}, {layer.in_units(x, source)});")
        layer.store(y, index, top, x.unit)


def _divisors(window: SlidingWindow, inputs: int, outputs: int, weights: int) -> NDArray[np.int32]:
    """How many elements the mean of each window is over, along one axis."""
    margin = window.pad if weights == _MEAN_WITH_PADDING else 0
    counts = [
        min(window.last(o) + 1, inputs + margin) - max(window.first(o), -margin) for o in range(outputs)
    ]
    return np.maximum(counts, 1).astype(np.int32)


def linear_pooling(layers: LayerList, step: ProgramStep) -> None:
    weights = step.arguments["weights"]
    if step.arguments["transposed"] or weights > _MEAN_WITH_PADDING:
        raise step.refusal()
    layer, x, y, windows = _pooling(layers, step)
    terms = math.prod(min(window.taps, x.shape[axis]) for axis, window in windows.items())
    fraction = min(_MEAN_STEPS, MOST_INT8_TERMS // terms)
    if x.unit is not None and not fraction:
        raise step.refusal("in int8 with so large a window")
    with layer.elements(y) as index:
        total = layer.variable("sum", "0", "float" if x.unit is None else "int32_t")
        with window_taps(layer, windows, x, y, index) as (_, source):
            layer.line(f"{total} += {layer.in_units(x, source)};")
        if weights == _SUM:
            layer.store(y, index, total, x.unit)
            return
        count = " * ".join(
            layer.load(
                layers.constant(_divisors(window, x.shape[axis], y.shape[axis], weights)), [index[axis]]
            )
            for axis, window in windows.items()
        )
        if x.unit is None:
            layer.store(y, index, f"{total} / (float)({count})")
        else:
            layer.store(y, index, f"{total} * {fraction} / ({count})", x.unit / fraction)


def _resampling_matrix(layers: LayerList, step: ProgramStep, axis: int) -> NDArray[np.float32]:
    """(outputs, inputs), from what nbla's own kernel makes of ones in each slice along the axis."""
    graph, shape = layers.graph, layers.graph.shapes[step.inputs[0]]
    columns = []
    for position in range(shape[axis]):
        probe = np.zeros(shape, np.float32)
        np.moveaxis(probe, axis, 0)[position] = 1
        result = np.moveaxis(graph.evaluate({step.inputs[0]: probe}, step.outputs)[0], axis, 0)
        columns.append(result.reshape(len(result), -1)[:, 0])
    return np.stack(columns, axis=1)


def resample(layers: LayerList, step: ProgramStep) -> None:
    """Each output is a weighted sum of a few inputs along each axis, which tables list."""
    if step.arguments["transposed"] or step.arguments["zero_outside"]:
        raise step.refusal("with these arguments")
    x = layers.read(step)
    y = layers.result(step.outputs[0], x.order())
    layer, tables = layers.new_layer(step.owner), {}
    for axis in step.arguments["axes"]:
        matrix = _resampling_matrix(layers, step, axis)
        taps = np.count_nonzero(matrix, axis=1)
        used = np.argsort(matrix == 0, axis=1, kind="stable")[:, : max(taps.max(), 1)]
        tables[axis] = used.astype(np.int32), np.take_along_axis(matrix, used, axis=1)
    is_nearest = math.prod(positions.shape[1] for positions, _ in tables.values()) == 1

    with layer.elements(y) as index:
        source, factors = list(index), []
        total = "" if is_nearest else layer.variable("sum", "0", "float")
        with ExitStack() as stack:
            for axis, (positions, weights) in tables.items():
                entry = [index[axis], stack.enter_context(layer.loop(positions.shape[1], "tap"))]
                source[axis] = layer.load(layers.constant(positions), entry)
                factors.append(layer.load(layers.constant(weights), entry))
            if is_nearest:
                layer.move(x, source, y, index)
                return
            weight = layer.variable("weight", " * ".join(factors))
            layer.line(f"if ({weight} != 0) {total} += {weight} * {layer.load(x, source)};")
        layer.store(y, index, total)
