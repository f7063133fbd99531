"""Ops that work along one axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nbla.micro.arrays import StridedArray, literal
from nbla.micro.layer import CLayer
from nbla.micro.layers import LayerList
from nbla.micro.program import ProgramStep


def _at(index: Sequence[str], axis: int, position: str) -> list[str]:
    return [*index[:axis], position, *index[axis + 1 :]]


@contextmanager
def _along(layer: CLayer, x: StridedArray, axis: int, line: Sequence[str]) -> Iterator[list[str]]:
    with layer.loops(x.shape, [axis], line) as index:
        yield index


def _start(layers: LayerList, step: ProgramStep) -> tuple[CLayer, StridedArray, StridedArray, int]:
    x = layers.read(step)
    y = layers.result(step.outputs[0], x.order())
    return layers.new_layer(step.owner), x, y, step.arguments.get("axis", -1) % x.ndim


def softmax(layers: LayerList, step: ProgramStep) -> None:
    layer, x, y, axis = _start(layers, step)
    with layer.elements(y, [axis]) as line:
        top = layer.variable("top", "-INFINITY", "float")
        with _along(layer, x, axis, line) as index:
            layer.line(f"{top} = maximum({top}, {layer.load(x, index)});")
        running, total = layer.new_sum(x.shape[axis])
        with _along(layer, x, axis, line) as index:
            layer.line(f"{running} += expf({layer.load(x, index)} - {top});")
        is_logarithm = step.op == "LogSoftmax"
        total = layer.variable("log_sum", f"logf({total})") if is_logarithm else total
        with _along(layer, x, axis, line) as index:
            excess = f"{layer.load(x, index)} - {top}"
            layer.store(y, index, f"{excess} - {total}" if is_logarithm else f"expf({excess}) / {total}")
    layer.may_overwrite(x, y)


def standardize(layers: LayerList, step: ProgramStep) -> None:
    beta, gamma = layers.read_optional(step, 1), layers.read_optional(step, 2)
    layer, x, y, axis = _start(layers, step)
    count = x.shape[axis]
    with layer.elements(y, [axis]) as line:
        # Sums about the first element keep their digits in data with a large offset.
        first = layer.variable("first", layer.load(x, line))
        running, total = layer.new_sum(count)
        with _along(layer, x, axis, line) as index:
            layer.line(f"{running} += {layer.load(x, index)} - {first};")
        mean = layer.variable("mean", f"{first} + {total} / {count}")
        running, squares = layer.new_sum(count, "squares")
        with _along(layer, x, axis, line) as index:
            centered = layer.variable("centered", f"{layer.load(x, index)} - {mean}")
            layer.line(f"{running} += {centered} * {centered};")
        variance = layer.variable("variance", f"{squares} / {count}")
        scale = layer.variable("scale", f"1 / sqrtf({variance} + {literal(step.arguments['eps'])})")
        with _along(layer, x, axis, line) as index:
            result = f"({layer.load(x, index)} - {mean}) * {scale}"
            result += f" * {layer.load(gamma, index)}" if gamma else ""
            layer.store(y, index, f"{result} + {layer.load(beta, index)}" if beta else result)
        for value, moment in zip(step.outputs[1:], (mean, variance), strict=True):
            if layers.graph.is_read(value):
                layer.store(layers.result(value), line, moment)
    layer.may_overwrite(x, y)


def running_total(layers: LayerList, step: ProgramStep) -> None:
    layer, x, y, axis = _start(layers, step)
    size, (start, operator) = x.shape[axis], ("0", "+=") if step.op == "CumSum" else ("1", "*=")
    with layer.elements(y, [axis]) as line:
        running, total = layer.new_sum(size, "total", start)
        with layer.loop(size) as count:
            index = _at(line, axis, f"{size - 1} - {count}" if step.arguments["reverse"] else count)
            if step.arguments["exclusive"]:
                layer.store(y, index, total)
            layer.line(f"{running} {operator} {layer.load(x, index)};")
            if not step.arguments["exclusive"]:
                layer.store(y, index, total)


def position_of_extreme(layers: LayerList, step: ProgramStep) -> None:
    """The first of the largest or smallest elements, or the first NaN."""
    layer, x, y, axis = _start(layers, step)
    with layer.elements(y, [axis]) as line:
        best, position = (
            layer.variable("best", layer.load(x, line), "float"),
            layer.variable("position", "0", "int"),
        )
        with _along(layer, x, axis, line) as index:
            value = layer.variable("a", layer.load(x, index))
            with layer.only_if(
                f"!({value} {'<=' if step.arguments['largest'] else '>='} {best} || isnan({best}))"
            ):
                layer.line(f"{best} = {value};")
                layer.line(f"{position} = {index[axis]};")
        layer.store(y, line, position)


def sorted_positions(layers: LayerList, step: ProgramStep) -> None:
    """A selection sort, which needs no memory and stops early for a top-k."""
    layer, x, y, axis = _start(layers, step)
    direction = -1 if step.arguments["descending"] else 1

    with layer.elements(y, [axis]) as line:

        def precedes(a: str, b: str) -> str:
            values = ", ".join(layer.load(x, _at(line, axis, position)) for position in (a, b))
            return f"sorts_before({values}, {direction}, {a} < {b})"

        last = layer.variable("last", "-1", "int")
        with _along(layer, y, axis, line) as index:
            best = layer.variable("best", "-1", "int")
            with layer.loop(x.shape[axis]) as other:
                is_next = (
                    f"({last} < 0 || {precedes(last, other)}) && ({best} < 0 || {precedes(other, best)})"
                )
                layer.line(f"if ({is_next}) {best} = {other};")
            layer.store(y, index, f"{last} = {best}")
