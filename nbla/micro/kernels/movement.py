"""Views, conversions, concatenation and padding."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from nbla.micro.arrays import StridedArray, literal
from nbla.micro.layer import SlidingWindow, converted
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep

_BORDERS = {"repeat": "edge", "reflect": "reflect", "symmetric": "symmetric"}  # by NumPy's names


def view(layers: LayerList, step: ProgramStep) -> None:
    """No code, unless strides cannot express it."""
    x, core = layers.read(step), layers.graph.core
    layout = core.apply_view(step.number, x.shape, x.strides, x.offset)
    if layout is None:
        x = layers.contiguous_copy(x)
        layout = core.apply_view(step.number, x.shape, x.strides, x.offset)
        assert layout
    layers.arrays[step.outputs[0]] = StridedArray(x.buffer, layers.graph.shapes[step.outputs[0]], *layout)


def cast(layers: LayerList, step: ProgramStep) -> None:
    if step.arguments["dtype"] == "bfloat16":
        raise step.refusal("for bfloat16")
    x = layers.read(step)
    layers.new_layer("conversion").copy(x, layers.result(step.outputs[0], x.order()))


def concatenate(layers: LayerList, step: ProgramStep) -> None:
    parts = [layers.read(step, position) for position in range(len(step.inputs))]
    y = layers.result(step.outputs[0], max(parts, key=lambda x: x.size).order())
    layer, axis, start = layers.new_layer(step.owner), step.arguments["axis"] % y.ndim, 0
    for x in parts:
        layer.copy(x, y.sliced(axis, start, x.shape[axis]))
        start += x.shape[axis]


def _sources(size: int, extended: int, offset: int, border: str) -> NDArray[np.int32]:
    """For each position along an axis of the result, the one that it is copied from."""
    period = max(2 * size - 2 * (border == "reflect"), 1)
    offset = min(max(offset, -size), extended) if border == "repeat" else offset % period
    margin = abs(offset) + extended
    continued = np.pad(np.arange(size, dtype=np.int32), margin, _BORDERS[border])  # type: ignore[call-overload]
    return np.asarray(continued[margin - offset :][:extended])


def _filling(number: float, y: StridedArray) -> str:
    dtype, quantization = y.buffer.dtype, y.buffer.quantization
    if quantization:
        return literal(quantization.quantize(number), dtype)
    return literal(number, dtype) if dtype.kind == "f" else converted(literal(number, float), float, dtype)


def extend(layers: LayerList, step: ProgramStep) -> None:
    x = layers.read(step)
    y = layers.result(step.outputs[0], x.order())
    layer, border = layers.new_layer(step.owner), step.arguments["border"]
    with layer.elements(y) as index:
        source, tests = list(index), []
        for axis, offset in enumerate(step.arguments["offsets"]):
            size, extended = x.shape[axis], y.shape[axis]
            if offset == 0 and extended <= size:
                continue
            if border == "constant":
                pad = min(max(offset, -size), extended)
                source[axis] = layer.position(index[axis], "0", SlidingWindow(pad=pad))
                tests.append(f"{source[axis]} >= 0 && {source[axis]} < {size}")
            else:
                source[axis] = layer.load(
                    layers.constant(_sources(size, extended, offset, border)), [index[axis]]
                )
        if tests:
            layer.line(f"{layer.element(y, index, writes=True)} = {_filling(step.arguments['value'], y)};")
        with layer.only_if(" && ".join(tests)):
            layer.move(x, source, y, index)
