"""Convolutions, matrix products and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from nbla.micro.arrays import StridedArray, added, grouped, literal, scaled, with_axis_last
from nbla.micro.formulas import write_formula
from nbla.micro.kernels import int8_products
from nbla.micro.kernels.windows import window_taps
from nbla.micro.layer import CLayer, SlidingWindow
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep
from nbla.micro.quantization import LONGEST_SUM, has_int8_weights, quantize_rows


def _windows(layers: LayerList, step: ProgramStep) -> dict[int, SlidingWindow]:
    arguments, kernel = step.arguments, layers.graph.shapes[step.inputs[1]][2:]
    settings = zip(kernel, arguments["stride"], arguments["dilation"], arguments["pad"], strict=True)
    return {axis: SlidingWindow(*setting) for axis, setting in enumerate(settings, start=2)}


def _first_of_group(channel: str, per_group: int, groups: int, depth: int) -> str:
    """The first input channel that an output channel reads."""
    return "0" if groups == 1 else scaled(channel if per_group == 1 else f"{channel} / {per_group}", depth)


def _finish(
    layer: CLayer, y: StridedArray, index: Sequence[str], total: str, bias: StridedArray | None, axis: int
) -> None:
    layer.store(y, index, f"{total} + {layer.load(bias, [index[axis]])}" if bias else total)


def convolution(layers: LayerList, step: ProgramStep) -> None:
    windows = _windows(layers, step)
    if layers.calibration and has_int8_weights(layers.graph, step):
        int8_products.convolution(layers, step, list(windows.values()))
        return
    order = with_axis_last(len(windows) + 2, 1)
    x, weights, bias = layers.read(step), layers.read(step, 1, order), layers.read_optional(step, 2)
    y, layer = layers.result(step.outputs[0], order), layers.new_layer(step.owner)
    (maps, depth), groups = weights.shape[:2], step.arguments["group"]
    with layer.elements(y) as index:
        running, total = layer.new_sum(weights.size // maps)
        with (
            window_taps(layer, windows, x, y, index) as (taps, source),
            layer.loop(depth, "channel") as channel,
        ):
            source[1] = added(_first_of_group(index[1], maps // groups, groups, depth), channel)
            layer.line(
                f"{running} += {layer.load(x, source)} * {layer.load(weights, [index[1], channel, *taps])};"
            )
        _finish(layer, y, index, total, bias, 1)


def deconvolution(layers: LayerList, step: ProgramStep) -> None:
    windows = _windows(layers, step)
    ndim, groups = len(windows) + 2, step.arguments["group"]
    x, weights, bias = (
        layers.read(step),
        layers.read(step, 1, with_axis_last(ndim, 0)),
        layers.read_optional(step, 2),
    )
    y, layer = layers.result(step.outputs[0], with_axis_last(ndim, 1)), layers.new_layer(step.owner)
    depth, per_group = weights.shape[0] // groups, weights.shape[1]
    with layer.elements(y) as index:
        running, total = layer.new_sum(weights.size // y.shape[1])
        taps, source = [], list(index)
        with ExitStack() as stack:
            for axis, window in windows.items():
                taps.append(stack.enter_context(layer.loop(window.taps, "tap")))
                start = added(index[axis], window.pad, scaled(taps[-1], -window.dilation))
                start = layer.variable("start", start, "const int")
                source[axis] = f"{start} / {window.stride}"
                lands = f"{start} >= 0 && {start} % {window.stride} == 0 && {source[axis]} < {x.shape[axis]}"
                stack.enter_context(layer.only_if(lands))
            channel = stack.enter_context(layer.loop(depth, "channel"))
            source[1] = added(_first_of_group(index[1], per_group, groups, depth), channel)
            own = index[1] if groups == 1 else f"{index[1]} % {per_group}"
            layer.line(
                f"{running} += {layer.load(x, source)} * {layer.load(weights, [source[1], own, *taps])};"
            )
        _finish(layer, y, index, total, bias, 1)


def matrix_product(layers: LayerList, step: ProgramStep) -> None:
    if layers.calibration and has_int8_weights(layers.graph, step):
        int8_products.affine(layers, step)
        return
    ndim = len(layers.graph.shapes[step.inputs[1]])
    a, b, bias = (
        layers.read(step),
        layers.read(step, 1, with_axis_last(ndim, ndim - 2)),
        layers.read_optional(step, 2),
    )
    y, layer, depth = layers.result(step.outputs[0]), layers.new_layer(step.owner), a.shape[-1]
    unit = a.unit * b.unit if a.unit and b.unit and not bias and depth <= LONGEST_SUM else None
    read = layer.in_units if unit else layer.load
    with layer.elements(y) as index:
        running, total = [layer.variable("sum", "0", "int32_t")] * 2 if unit else layer.new_sum(depth)
        with layer.loop(depth, "k") as k:
            layer.line(f"{running} += {read(a, [*index[:-1], k])} * {read(b, [*index[:-2], k, index[-1]])};")
        if unit:
            layer.store(y, index, total, unit)
        else:
            _finish(layer, y, index, total, bias, -1)


def _state_weights(layers: LayerList, step: ProgramStep) -> tuple[StridedArray, StridedArray | None]:
    """In int8 they come with a scale for each row. The state itself stays float, since its errors add up."""
    values = layers.graph.constants.get(step.inputs[3])
    if values is None or not layers.calibration:
        return layers.read(step, 3), None
    rounded, scales = quantize_rows(values)
    return layers.constant(rounded), layers.constant(scales.astype(np.float32))


def recurrent_layer(layers: LayerList, step: ProgramStep) -> None:
    shares, first_state, first_memory = layers.read(step), layers.read(step, 1), layers.read_optional(step, 2)
    (weights, scales), state_bias = _state_weights(layers, step), layers.read_optional(step, 4)
    y, state, memory = (layers.result(value, exact=True) for value in step.outputs[:3])
    (steps, batch, hidden), layer = y.shape, layers.new_layer(step.owner)
    layer.needs_all_rows = True

    def state_share(sample: str, row: str) -> str:
        total = layer.variable("of_state", "0", "float")
        with layer.loop(hidden, "k") as k:
            layer.line(
                f"{total} += {layer.load(state, [sample, k])} * {grouped(layer.load(weights, [row, k]))};"
            )
        if scales:
            layer.line(f"{total} *= {layer.load(scales, [row])};")
        return total

    layer.copy(first_state, state)
    if first_memory:
        layer.copy(first_memory, memory)
    with layer.loop(steps) as count, layer.loop(batch, "sample") as sample:
        time = f"{steps - 1} - {count}" if step.arguments["reverse"] else count
        with layer.loop(hidden, "unit") as unit:
            rows = [added(start, unit) for start in range(0, shares.shape[2], hidden)]
            operands = [layer.variable("of_input", layer.load(shares, [time, sample, row])) for row in rows]
            operands += [state_share(sample, row) for row in rows]
            if state_bias:
                layer.line(f"{operands[-1]} += {layer.load(state_bias, [unit])};")
            operands.append(layer.variable("state", layer.load(state, [sample, unit])))
            operands.append(
                layer.variable("memory", layer.load(memory, [sample, unit])) if first_memory else literal(0)
            )
            results = write_formula(layer, layers.graph, step, operands)
            layer.store(y, [time, sample, unit], results[0])
            if first_memory:
                layer.store(memory, [sample, unit], results[1])
        with layer.loop(hidden, "unit") as unit:
            layer.move(y, [time, sample, unit], state, [sample, unit])
