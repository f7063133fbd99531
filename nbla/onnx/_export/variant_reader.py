"""Translating one variant of a model graph, with its terms as polynomials in the free sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbla.graph import model_graph, polynomials
from nbla.graph.model_graph import ModelNode, Operand, op_type
from nbla.graph.polynomials import (
    LARGEST_SIZE,
    UNNAMED,
    Bounds,
    Term,
    TermValues,
    bounds_implied,
    is_free,
    truncated,
    unknowns_in,
)
from nbla.graph.sizes import Operation
from nbla.networks.training_mode import works_as_in_training
from nbla.onnx._export import converters, expansions  # noqa: F401  (They register themselves.)
from nbla.onnx._export.capturing import CapturedModel, Example, NodeOrigin
from nbla.onnx._export.tensor import Node, Tensor, Unsupported, nodes_behind
from nbla.onnx._export.translator import CONVERTERS, Translator
from nbla.onnx._import.program import UnsupportedError

_SOURCES = (model_graph.INPUT, model_graph.ARRAY, model_graph.RAMP, model_graph.KEY)


class Condition(NamedTuple):
    met: Tensor
    """An int64 vector that holds 1 or 0."""
    reason: str
    is_of_inputs: bool
    """Whether the inputs' shapes decide it."""


class TranslatedVariant(NamedTuple):
    builder: Translator
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    sizes: Mapping[str, Any]
    """Each free size, as a polynomial or as the one number that it can be here."""
    conditions: Sequence[Condition]
    problems: Sequence[Node]
    training: Sequence[str]
    """The names of the functions that work as in training."""


class _VariantReader:
    def __init__(
        self, model: CapturedModel, example: Example, opset: int, bounds: Mapping[str, Bounds]
    ) -> None:
        self.graph, self.variant = model.graph, model.graph.variants[example.variant]
        self.origins = example.origins
        self.elements = {self.variant.terms[number]: value for number, value in example.elements.items()}
        self.g = g = Translator(opset)
        self.inputs = {name: Tensor(g, model.dtypes[name], name=name) for name in self.graph.inputs}
        self.sizes: dict[str, Any] = dict(zip(self.graph.free_sizes, example.sizes, strict=True))
        unmeasured = {name for name, (low, high) in bounds.items() if low < high}
        for name, (_, shape) in self.graph.inputs.items():
            for axis, size in enumerate(shape):
                if size in unmeasured:
                    unmeasured.remove(size)
                    g.origin = size
                    self.sizes[size] = g.sizes.measure(
                        self.inputs[name], axis, size, self.sizes[size], bounds[size]
                    )
            self.inputs[name].known_shape = tuple(self.sizes[n] if isinstance(n, str) else n for n in shape)
        self.terms = TermValues(self.variant.terms, list(self.sizes.values()), self.measure)
        self.values: list[Sequence[Tensor | None]] = []  # Of each node.
        self.training: list[str] = []

    def measure(self, term: Term) -> Any:
        operation, node, output, index = term
        x = self.read((node, output))
        if operation == Operation.AXIS:
            return x.shape[index]
        if x.value is not None:
            return self.elements[term]
        return self.g.sizes.element(self.g.reshape(x, [math.prod(x.shape)]), index, self.elements[term])

    def read(self, operand: Operand | None) -> Any:
        if operand is None:
            return None
        node, output = operand
        if output >= len(self.values[node]):
            kind = self.variant.nodes[node].op
            raise UnsupportedError(
                f"cannot export to ONNX: it reads a value that {kind} keeps for its gradient"
            )
        return self.values[node][output]

    def arguments_of(self, node: ModelNode) -> dict[str, Any]:
        arguments = {name: list(n) if isinstance(n, list) else n for name, n in node.arguments.items()}
        for name, place, term in node.sized:
            if isinstance(arguments[name], list):
                arguments[name][place] = _in_place_of(arguments[name][place], self.terms[term])
            else:
                arguments[name] = _in_place_of(arguments[name], self.terms[term])
        return arguments

    def function_names(self) -> list[str]:
        """For each node. A constant or a conversion goes by the name of the function that reads it."""
        counts: Counter[str] = Counter()
        names: list[str] = []
        for number, node in enumerate(self.variant.nodes):
            counts[node.op] += 1
            if node.op in _SOURCES or (number not in self.origins and (self.origins or node.op == "Cast")):
                continue
            name = self.origins[number].name if self.origins else f"{node.op}_{counts[node.op]}"
            names += [name] * (number + 1 - len(names))
        return names + ["the outputs"] * (len(self.variant.nodes) - len(names))

    def source(self, node: ModelNode, arguments: Mapping[str, Any], origin: NodeOrigin) -> Tensor | None:
        g = self.g
        if node.op == model_graph.KEY:
            return None
        if node.op == model_graph.INPUT:
            return list(self.inputs.values())[int(arguments["index"])]
        values, shape = self.graph.constant(node), arguments["shape"]
        if origin.problem:
            return g.failure(
                Unsupported(origin.problem), [], [(tuple(node.arguments["shape"]), values.dtype)]
            )[0]
        if not is_free(shape):
            return g.constant(np.broadcast_to(values, shape), name=origin.name)
        types = [(tuple(map(polynomials.example, shape)), values.dtype)]
        return g.translate("Broadcast", [g.constant(values, name=origin.name)], {"shape": shape}, types)[0]

    def function(self, node: ModelNode, arguments: Mapping[str, Any], origin: NodeOrigin) -> list[Tensor]:
        g, kind, inputs = self.g, node.op, list(map(self.read, node.inputs))
        if origin.problem:
            return g.failure(Unsupported(origin.problem), inputs, origin.types)
        if kind in CONVERTERS and CONVERTERS[kind].sized_by_values:
            return g.translate(kind, inputs, arguments, origin.types)
        is_internal = op_type(kind).internal
        if not is_internal and any(x and x.value is None and x.dtype == np.float32 for x in inputs):
            # NumPy's constants are mostly float64, which must not widen a float32 network.
            inputs = [
                g.number(x) if x and x.value is not None and x.dtype == np.float64 else x for x in inputs
            ]
        assigns_to_state = kind == "Assign" and inputs[0].value is not None
        if assigns_to_state or works_as_in_training(kind, node.arguments, sum(map(bool, inputs))):
            self.training.append(g.origin)
        g.seed = node.arguments.get("seed", -1)
        results = g.call(kind, inputs, arguments)
        return results if is_internal else list(map(_with_signed_positions, results))

    def run(self) -> None:
        for number, name in enumerate(self.function_names()):
            node, origin = self.variant.nodes[number], self.origins.get(number, NodeOrigin(""))
            self.g.origin, arguments = name, self.arguments_of(node)
            if node.op in _SOURCES:
                self.values.append([self.source(node, arguments, origin)])
            else:
                self.values.append(self.function(node, arguments, origin))

    def condition(self, met: Any, reason: str) -> Condition:
        g = self.g
        g.origin = "the guards"
        try:
            tensor = g.sizes.of(met)
        except Unsupported as problem:
            [tensor] = g.failure(problem, [], [((1,), np.dtype(np.int64))])
        return Condition(tensor, reason, all(size.text != UNNAMED for size in unknowns_in(met)))


def _in_place_of(argument: Any, number: Any) -> Any:
    """A term's value, as an argument of that type holds it."""
    if isinstance(argument, int):
        return truncated(number)
    return number if is_free(number) else float(number)


def _with_signed_positions(y: Tensor) -> Tensor:
    """Positions are uint64 in nbla, but few runtimes compute with that."""
    source = y and y.made_by("Cast")
    if source and source.dtype == np.int64 and y.dtype == np.uint64:
        source.known_shape = y.known_shape
        return source
    return y


def translate_variant(model: CapturedModel, example: Example, opset: int) -> TranslatedVariant:
    """A guard that bounds a free size settles other expressions, so the variant is then read once more."""
    bounds = dict.fromkeys(model.graph.free_sizes, (model.least_size, LARGEST_SIZE))
    conditions: list[Condition] = []
    while True:
        reader = _VariantReader(model, example, opset, bounds)
        reader.run()
        open_conditions = reader.terms.open_conditions(reader.variant.reasons)
        narrowed = dict(bounds)
        for met, reason in open_conditions.items():
            size, (low, high) = (is_free(met) and bounds_implied(met)) or (None, (0, 0))
            if size and size.text in bounds:
                before = narrowed[size.text]
                narrowed[size.text] = max(before[0], low), min(before[1], high)
                conditions += [reader.condition(met, reason)] * (narrowed[size.text] != before)
        if narrowed == bounds:
            break
        bounds = narrowed
    conditions += [reader.condition(*entry) for entry in open_conditions.items()]
    conditions += [
        reader.condition(met, reason)._replace(is_of_inputs=False)
        for met, reason in reader.g.checks.items()
        if met != 1
    ]
    outputs = dict(zip(model.graph.outputs, map(reader.read, reader.variant.results), strict=True))
    needed = [*outputs.values(), *(condition.met for condition in conditions)]
    if (
        bounds or reader.g.sizes.has_unknowns
    ):  # A failure has the example's shape, which others may have read.
        needed += [values[0] for values in reader.values if values[0]]
    problems = [node for node in nodes_behind(needed) if node.problem]
    training = list(dict.fromkeys(reader.training))
    return TranslatedVariant(reader.g, reader.inputs, outputs, reader.sizes, conditions, problems, training)
