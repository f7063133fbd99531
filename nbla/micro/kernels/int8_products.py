"""Convolutions and affine layers in int8. They share the kernels of `nbla.micro.support`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.micro.arrays import StridedArray, added, with_axis_last
from nbla.micro.layer import ROW, SAME_ROW, CLayer, SlidingWindow, multiplier
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep
from nbla.micro.quantization import LARGEST_BIAS, quantize_rows

_DEPTHWISE_CHANNELS = 4  # that depthwise_row takes at once


def _constants(
    layers: LayerList,
    layer: CLayer,
    step: ProgramStep,
    x: StridedArray,
    y: StridedArray,
    filters: NDArray[Any],
    order: Sequence[int],
) -> str:
    """The pointers to the weights, laid out in ``order``, the biases and the multipliers."""
    assert x.unit and y.unit
    bias = layers.graph.constants.get(step.inputs[2], np.zeros(len(filters))).astype(np.float64) / x.unit
    weights, scales = quantize_rows(filters, abs(bias) / LARGEST_BIAS)
    multipliers = [multiplier(scale * x.unit / y.unit) for scale in scales.tolist()]
    tables: dict[str, NDArray[Any]] = {
        "weights": weights.transpose(order),
        "biases": np.rint(bias / scales).astype(np.int32),
        "multipliers": np.array(multipliers, np.int32),
    }
    return ", ".join(layer.pointer(layers.table(table), stem=name) for name, table in tables.items())


def _describe(
    layer: CLayer,
    step: ProgramStep,
    x: StridedArray,
    y: StridedArray,
    axes: Sequence[tuple[int, int, SlidingWindow]],
    channels: tuple[int, int, int],
    kept_rows: int,
) -> None:
    """Defines ``shape``, a ``struct convolution``."""
    before, after = x.buffer.quantization, y.buffer.quantization
    assert before and after
    rows, columns = ("{" + ", ".join(map(str, (*sizes, *window))) + "}" for *sizes, window in axes)
    low, high = after.quantize(step.bounds).tolist()
    fields = dict(zip(("channels", "maps", "groups"), channels, strict=True))
    fields |= {"kept_rows": kept_rows, "x_zero": before.zero, "y_zero": after.zero, "low": low, "high": high}
    listed = ", ".join(f".{name} = {value}" for name, value in fields.items())
    layer.definition(
        f"static const struct convolution shape = {{.rows = {rows}, .columns = {columns}, {listed}}};"
    )


def convolution(layers: LayerList, step: ProgramStep, windows: Sequence[SlidingWindow]) -> None:
    order = with_axis_last(len(windows) + 2, 1)
    x, y = layers.read_int8(step, order), layers.result(step.outputs[0], order)
    layer, filters, groups = (
        layers.new_layer(step.owner),
        layers.graph.constants[step.inputs[1]],
        step.arguments["group"],
    )
    # With one spatial axis, the image is one pixel wide.
    axes = [*zip(x.shape[2:], y.shape[2:], windows, strict=True), (1, 1, SAME_ROW)][:2]
    is_by_row = x.row_axis() == 2
    kept_rows = layer.rings.get(x.buffer.number, x.shape[2]) if is_by_row else x.shape[2]
    _describe(layer, step, x, y, axes, (x.shape[1], y.shape[1], groups), kept_rows)
    is_depthwise = groups == x.shape[1] == y.shape[1] and groups % _DEPTHWISE_CHANNELS == 0
    kernel = "depthwise_row" if is_depthwise else "convolution_row"
    constants = _constants(layers, layer, step, x, y, filters, [*order[1:], 0] if is_depthwise else order)
    with layer.loops(y.shape, [0, 2]) as index:
        if is_by_row:
            image = added(layer.pointer(x.buffer, windows[0] if index[2] == ROW else None), x.offset)
        else:
            image = "&" + layer.element(x, [index[0], *["0"] * (x.ndim - 1)])
        layer.line(
            f"{kernel}(&shape, {image}, {constants}, &{layer.element(y, index, writes=True)}, {index[2]});"
        )


def affine(layers: LayerList, step: ProgramStep) -> None:
    """Each row is an image of one pixel."""
    x = layers.read_int8(step, range(len(layers.graph.shapes[step.inputs[0]])))
    value, shape = step.outputs[0], layers.graph.shapes[step.outputs[0]]
    assert layers.calibration
    y = layers.arrays[value] = layers.new_array(shape, quantization=layers.calibration.stored[value])
    layer = layers.new_layer(step.owner)
    filters = layers.graph.constants[step.inputs[1]].reshape(x.shape[-1], y.shape[-1]).T
    _describe(layer, step, x, y, [(1, 1, SAME_ROW)] * 2, (x.shape[-1], y.shape[-1], 1), 1)
    constants = _constants(layers, layer, step, x, y, filters, [0, 1])
    with layer.elements(y, [y.ndim - 1]) as index:
        source, target = layer.element(x, index), layer.element(y, index, writes=True)
        layer.line(f"convolution_row(&shape, &{source}, {constants}, &{target}, 0);")
