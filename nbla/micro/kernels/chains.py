"""Elementwise steps that the planner has fused, with the reductions at their end."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from nbla.micro.arrays import StridedArray, literal, scaled
from nbla.micro.formulas import write_formula
from nbla.micro.layer import CLayer
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep
from nbla.micro.quantization import MOST_INT8_TERMS, clamp_bounds

_REDUCTIONS = ("SumOver", "ProductOver", "ExtremeOver")
_SUMS = {"Add2": "+", "BcAdd2": "+", "Sub2": "-"}
# The int8 terms of a sum are scaled by up to 2^14 first. So many additions then cannot overflow an int32.
_TERM_BITS, _MOST_ADDITIONS = 14, 8

Operands = Mapping[int, StridedArray]


def _start_reduction(layer: CLayer, step: ProgramStep, terms: int) -> tuple[str, str]:
    """The expression for the result, and the statement that takes in one more term."""
    if step.op == "SumOver":
        name, total = layer.new_sum(terms)
        return total if step.factor == 1 else f"{total} * {literal(step.factor)}", name + " += {};"
    if step.op == "ProductOver":
        name, total = layer.new_sum(terms, "product", "1")
        return total, name + " *= {};"
    function, start = ("maximum", "-INFINITY") if step.arguments["largest"] else ("minimum", "INFINITY")
    name = layer.variable("extreme", start, "float")
    return name, f"{name} = {function}({name}, {{}});"


def _in_floats(
    layers: LayerList, layer: CLayer, steps: Sequence[ProgramStep], inputs: Operands, outputs: Operands
) -> None:
    reductions = [step for step in steps if step.op in _REDUCTIONS]
    axes = reductions[0].arguments["axes"] if reductions else ()
    shape = np.broadcast_shapes(*(x.shape for x in inputs.values()))
    order = max(outputs.values(), key=lambda y: y.size).order()
    terms = math.prod(shape[axis] for axis in axes)
    with layer.loops(shape, (axis for axis in order if axis not in axes)) as outer:
        totals = {step: _start_reduction(layer, step, terms) for step in reductions}
        with layer.loops(shape, (axis for axis in order if axis in axes), outer) as index:
            known = {value: layer.variable("a", layer.load(x, index)) for value, x in inputs.items()}
            for step in steps:
                operands, result = [known[value] for value in step.inputs], step.outputs[0]
                if step in totals:
                    layer.line(totals[step][1].format(*operands))
                    continue
                (known[result],) = write_formula(layer, layers.graph, step, operands)
                if result in outputs and outputs[result].size:
                    layer.store(outputs[result], index, known[result])
        for step, (total, _) in totals.items():
            layer.store(outputs[step.outputs[0]], outer, total)


def _by_table(layers: LayerList, layer: CLayer, inputs: Operands, outputs: Operands) -> bool:
    """Any function of one int8 number is a table, which nbla's own kernels fill."""
    varying = [value for value in inputs if layers.graph.scalar(value) is None]
    if len(varying) != 1 or len(outputs) != 1:
        return False
    x, ((result, y),) = inputs[varying[0]], outputs.items()
    before, after = x.buffer.quantization, y.buffer.quantization
    if not before or not after:
        return False
    reals = ((np.arange(-128, 128) - before.zero) * before.scale).astype(np.float32)
    table = layers.table(after.quantize(layers.graph.evaluate({varying[0]: reals}, [result])[0]))
    with layer.elements(y) as index:
        entry = f"{layer.pointer(table, stem='table')}[{layer.element(x, index)} + 128]"
        layer.line(f"{layer.element(y, index, writes=True)} = {entry};")
    return True


def _clamps_towards_zero(step: ProgramStep) -> bool:
    """Only then can its result never outgrow the integers of its input."""
    bounds = clamp_bounds(step)
    return bounds is not None and bounds[0] <= 0 <= bounds[1]


def _clamped(term: str, bounds: tuple[float, float], unit: float) -> str:
    low, high = (round(min(max(bound / unit, -(2**30)), 2**30)) for bound in bounds)
    return f"clamp({term}, {low}, {high})"


def _in_integers(layer: CLayer, steps: Sequence[ProgramStep], inputs: Operands, outputs: Operands) -> bool:
    """Sums of int8 arrays or one product of two, and clamps."""
    units = {value: x.unit for value, x in inputs.items() if x.unit is not None}
    arithmetic = [step for step in steps if not _clamps_towards_zero(step)]
    is_product = arithmetic == [steps[0]] and steps[0].op == "Mul2" and set(steps[0].inputs) == set(inputs)
    is_product = is_product and not any(value in inputs for step in steps[1:] for value in step.inputs)
    is_sum = len(arithmetic) <= _MOST_ADDITIONS and all(step.op in _SUMS for step in arithmetic)
    if len(units) < len(inputs) or not (is_product or is_sum):
        return False
    unit = math.prod(units[x] for x in steps[0].inputs) if is_product else max(units.values()) / 2**_TERM_BITS
    with layer.elements(next(iter(outputs.values()))) as index:
        known = {}
        for value, x in inputs.items():
            term = scaled(layer.in_units(x, index), 1 if is_product else round(units[value] / unit))
            known[value] = layer.variable("a", term, "const int32_t")
        for step in steps:
            operands, result = [known[value] for value in step.inputs], step.outputs[0]
            bounds = clamp_bounds(step)
            term = (
                _clamped(operands[0], bounds, unit)
                if bounds
                else f" {_SUMS.get(step.op, '*')} ".join(operands)
            )
            known[result] = layer.variable("v", term, "const int32_t")
            if result in outputs:
                layer.store(outputs[result], index, known[result], unit)
    return True


def _integer_sum(layer: CLayer, step: ProgramStep, x: StridedArray, y: StridedArray) -> bool:
    if step.op != "SumOver" or x.unit is None or x.size // y.size > MOST_INT8_TERMS:
        return False
    with layer.elements(y) as outer:
        total = layer.variable("sum", "0", "int32_t")
        with layer.loops(
            x.shape, (axis for axis in x.order() if axis in step.arguments["axes"]), outer
        ) as index:
            layer.line(f"{total} += {layer.in_units(x, index)};")
        layer.store(y, outer, total, x.unit * step.factor)
    return True


def chain(layers: LayerList, steps: Sequence[ProgramStep]) -> None:
    graph = layers.graph
    for step in steps:
        if step.op not in _REDUCTIONS and not graph.formula(step)[1]:
            raise step.refusal()
    made = [step.outputs[0] for step in steps]
    inputs = {
        value: layers.read(step, position)
        for step in steps
        for position, value in enumerate(step.inputs)
        if value not in made
    }
    ndim = len(graph.shapes[made[0]])
    peers = [x for x in inputs.values() if x.ndim == ndim and x.buffer.constant is None]
    order = max(peers, key=lambda x: x.size).order() if peers else None
    escaping = [value for value in made if value in graph.results or set(graph.readers[value]) - set(steps)]
    outputs = {value: layers.result(value, order) for value in escaping}
    layer = layers.new_layer("_".join(list(dict.fromkeys(step.owner for step in steps))[:3]))

    if any(step.op in _REDUCTIONS for step in steps):
        is_done = len(steps) == 1 and _integer_sum(layer, steps[0], *inputs.values(), *outputs.values())
    else:
        is_done = _by_table(layers, layer, inputs, outputs) or _in_integers(layer, steps, inputs, outputs)
    if not is_done:
        _in_floats(layers, layer, steps, inputs, outputs)
    for step in steps:
        if step.op not in _REDUCTIONS and step.outputs[0] in outputs:
            for x in inputs.values():
                layer.may_overwrite(x, outputs[step.outputs[0]])
