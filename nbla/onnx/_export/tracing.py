"""Translating a graph of variables, at the shapes that it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbla._core import Function, Variable
from nbla.networks.dtypes import declared_dtype
from nbla.networks.export import functions_behind, holds_fed_values
from nbla.onnx._export import converters  # noqa: F401  (They register themselves.)
from nbla.onnx._export.builder import Graph
from nbla.onnx._export.tensor import Tensor, Unsupported
from nbla.onnx._export.translator import CONVERTERS, Translator, op_type


class Variables(NamedTuple):
    """The ends of a graph, by name."""

    inputs: Mapping[str, Variable]
    outputs: Mapping[str, Variable]
    parameters: Mapping[str, Variable]
    function_names: Mapping[Variable, str] = {}
    """By each function's first output. The others are named after their type."""


def _keeps_any_dtype(function: Function) -> bool:
    if function.name == "Reshape":
        return bool(function.arguments["inplace"])
    return function.name in ("Identity", "Mod2") or op_type(function.name).internal


class _Tracer:
    def __init__(self, variables: Variables, opset: int, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        self.variables = variables
        self.translator = Translator(opset)
        self.parameter_names = {x.data: name for name, x in variables.parameters.items()}
        self.inputs = {
            name: Tensor(self.translator, dtypes[name], x.shape, name=name)
            for name, x in variables.inputs.items()
        }
        self.batch_size = next((x.shape[0] for x in variables.inputs.values() if x.ndim), 1)
        self.given = set(variables.inputs.values())
        self.tensors = {variables.inputs[name]: x for name, x in self.inputs.items()}
        self.counts: Counter[str] = Counter()
        self.training: list[str] = []

    def read(self, variable: Variable) -> Tensor:
        if variable not in self.tensors:
            self.tensors[variable] = self.leaf(variable)
        return self.tensors[variable]

    def leaf(self, variable: Variable) -> Tensor:
        data = variable.data
        name = self.parameter_names.get(data, variable.name)
        if variable.parent is not None:
            reason = f"it reads a value that {variable.parent.name} keeps for its gradient"
        elif data.modification_count == 0 and data not in self.parameter_names:
            called = repr(name) if name else "a variable"
            reason = f"it reads {called} of shape {variable.shape}, which has no values and is not an input"
        elif data not in self.parameter_names and holds_fed_values(variable, self.batch_size):
            reason = (
                f"it reads a variable of shape {variable.shape} that was fed, and is not an input. List it, "
                "or register it with nn.parameter.set_parameter to keep its values"
            )
        else:
            return self.translator.constant(data.get_data("r"), name=name)
        return self.translator.failure(Unsupported(reason), [], [(variable.shape, np.dtype(data.dtype))])[0]

    def name_of(self, function: Function) -> str:
        kind = function.info.type_name
        self.counts[kind] += 1
        name = self.variables.function_names.get(function.outputs[0])
        return f"{name} ({kind})" if name else f"{kind}_{self.counts[kind]}"

    def add(self, function: Function) -> None:
        g, kind, arguments = self.translator, function.name, function.arguments
        g.origin = self.name_of(function)
        inputs = [None if x is None else self.read(x) for x in function.all_inputs]
        types = [(y.shape, np.dtype(y.data.dtype)) for y in function.outputs]
        g.sized_by_values = any(x.sized_by_values for x in inputs if x)
        if kind == "Callback":
            results = g.failure(Unsupported("it is written in Python"), inputs, types)
        elif kind in CONVERTERS and CONVERTERS[kind].sized_by_values:
            results = g.translate(kind, inputs, arguments, types)
            g.sized_by_values = True
        else:
            results = self.call(function, inputs)
        for variable, result in zip(function.outputs, results, strict=False):
            if variable not in self.given:
                self.tensors[variable] = self.finish(result, function)

    def call(self, function: Function, inputs: Sequence[Tensor | None]) -> list[Tensor]:
        g, kind, arguments = self.translator, function.name, function.arguments
        g.seed = arguments.get("seed", -1)
        if kind == "VATNoise":  # An opaque op, of which the core has no outline.
            return g.translate(kind, inputs, arguments, [(function.outputs[0].shape, np.dtype(np.float32))])
        if (
            any(x and x.value is None and x.dtype == np.float32 for x in inputs)
            and not op_type(kind).internal
        ):
            # NumPy's constants are mostly float64, which must not widen a float32 network.
            inputs = [
                g.number(x) if x and x.value is not None and x.dtype == np.float64 else x for x in inputs
            ]
        results, updates = g.call(kind, inputs, arguments)
        if kind == "Dropout" and arguments["p"] > 0:
            self.training.append(g.origin)
        for index, output in updates.items():
            target = function.all_inputs[index] if index < len(inputs) else None
            if target is not None:
                if self.tensors[target].value is not None and results[output].value is None:
                    self.training.append(g.origin)
                self.tensors[target] = results[output]  # For the functions that follow.
        return results

    def finish(self, result: Tensor, function: Function) -> Tensor:
        if result.dtype in (np.int8, np.int16) and not _keeps_any_dtype(function):
            result = self.translator.number(result)  # As in the graph. It decides the sign of a remainder.
        source = result.made_by("Cast")  # Positions are uint64 in nbla, but few runtimes compute with that.
        if source and source.dtype == np.int64 and result.dtype == np.uint64:
            result = result if op_type(function.name).internal else source
        if self.translator.sized_by_values and result.node and result.node.origin == self.translator.origin:
            result.sized_by_values = bool(result.ndim)
        return result


def _only_indexed(graph: Graph) -> list[str]:
    """The inputs that are only ever turned into integers, perhaps after being moved about."""
    as_numbers = set(graph.outputs.values())
    for node in reversed(graph.nodes()):
        moves = node.op_type in ("Reshape", "Transpose", "Slice", "Concat", "Expand", "Unsqueeze")
        converts = node.op_type == "Cast" and node.outputs[0].dtype == np.int64
        if not converts and (not moves or node.outputs[0] in as_numbers):
            as_numbers.update(x for x in node.inputs if x)
    read = {x for node in graph.nodes() for x in node.inputs}
    return [name for name, x in graph.inputs.items() if x in read and x not in as_numbers]


def _dtype_of(x: Variable) -> np.dtype[Any]:
    """Unless a dtype is declared, integers stay and floats become what the functions compute in."""
    if (declared := declared_dtype(x)) is not None:
        return declared
    held: np.dtype[Any] = np.dtype(x.data.dtype)
    if held.kind != "f":
        return held
    typed = [f for f in x.function_references if f.name.startswith("Typed") and f.name != "TypedCast"]
    named = {f.arguments.get("dtype", "float64") for f in typed if f.inputs[0] == x} - {"bfloat16"}
    return np.dtype(str(named.pop()) if len(named) == 1 else "float32")


def input_dtypes(variables: Variables, opset: int) -> dict[str, np.dtype[Any]]:
    """Indices are integers whatever they hold: int32, as in nnabla's converter."""
    dtypes = {name: _dtype_of(x) for name, x in variables.inputs.items()}
    for name in _only_indexed(trace(variables, opset, dtypes)[0]):
        if dtypes[name].kind == "f":
            dtypes[name] = np.dtype(np.int32)
    return dtypes


def trace(variables: Variables, opset: int, dtypes: Mapping[str, np.dtype[Any]]) -> tuple[Graph, list[str]]:
    """The graph, and the names of the functions in it that belong to training."""
    tracer = _Tracer(variables, opset, dtypes)
    for function in functions_behind(variables.outputs.values()):
        tracer.add(function)
    tracer.translator.origin = "the outputs"
    outputs = {name: tracer.read(y) for name, y in variables.outputs.items()}
    return Graph(tracer.translator, tracer.inputs, outputs), list(dict.fromkeys(tracer.training))
