"""Ops that take indices. Where nbla raises for an index, the layer returns 1."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nbla.micro.arrays import StridedArray, grouped
from nbla.micro.layer import CLayer
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep


@contextmanager
def _looked_up(
    layer: CLayer, step: ProgramStep, table: StridedArray, indices: StridedArray, index: Sequence[str]
) -> Iterator[list[str]]:
    """The index in a table (outer, rows, inner), if the row is there. See ops/lookup.hpp."""
    matrix, position, column = index
    share = table.shape[0] // indices.shape[0]
    group = matrix if share == 1 else f"{grouped(matrix)} / {share}"
    row = layer.variable("chosen", layer.load(indices, [group, position, column]), "const int64_t")
    if step.arguments["strict"]:
        layer.fail_if(f"{row} < 0 || {row} >= {table.shape[1]}")
    with layer.only_if("" if step.arguments["strict"] else f"{row} >= 0 && {row} < {table.shape[1]}"):
        yield [matrix, f"(int){row}", column]


def take(layers: LayerList, step: ProgramStep) -> None:
    x, indices, y = layers.read(step), layers.read(step, 1), layers.result(step.outputs[0])
    layer = layers.new_layer(step.owner)
    with layer.elements(y) as index:
        if not step.arguments["strict"]:
            layer.store(y, index, "0")
        with _looked_up(layer, step, x, indices, index) as source:
            layer.move(x, source, y, index)


def put(layers: LayerList, step: ProgramStep) -> None:
    x, indices, base = layers.read(step), layers.read(step, 1), layers.read_optional(step, 2)
    y = layers.result(step.outputs[0], exact=True)
    layer = layers.new_layer(step.owner)
    layer.needs_all_rows = True
    with layer.elements(y) as index:
        layer.store(y, index, layer.load(base, index) if base else "0")
    with layer.loops(x.shape, range(3)) as index, _looked_up(layer, step, y, indices, index) as target:
        operator = "+=" if step.arguments["add"] else "="
        layer.line(f"{layer.element(y, target, writes=True)} {operator} {layer.load(x, index)};")


def locate(layers: LayerList, step: ProgramStep) -> None:
    coordinates, y = layers.read(step), layers.result(step.outputs[0])
    layer = layers.new_layer(step.owner)
    with layer.elements(y) as index:
        position = layer.variable("position", "0", "int64_t")
        for axis, size in enumerate(step.arguments["shape"]):
            given = layer.variable("given", layer.load(coordinates, [str(axis), *index]), "const int64_t")
            is_outside = f"{given} < {-size} || {given} >= {size}"
            if step.arguments["strict"]:
                layer.fail_if(is_outside)
            within = f"{position} * {size} + ({given} < 0 ? {given} + {size} : {given})"
            layer.line(f"{position} = {position} < 0 || {is_outside} ? -1 : {within};")
        layer.store(y, index, position)


def pick_label(layers: LayerList, step: ProgramStep) -> None:
    x, labels, y = layers.read(step), layers.read(step, 1), layers.result(step.outputs[0])
    layer, axis = layers.new_layer(step.owner), step.arguments["axis"] % x.ndim
    with layer.elements(y) as index:
        label = layer.variable("label", layer.load(labels, index), "const int64_t")
        layer.fail_if(f"{label} == INT64_MIN || {label} >= {x.shape[axis]}")
        picked = layer.load(x, [*index[:axis], f"(int){label}", *index[axis + 1 :]])
        layer.store(y, index, f"{label} < 0 ? 0.0f : {picked}")
