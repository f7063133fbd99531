"""From a model graph to the runtime's functions, in float32.

An op on constants is run. Any other goes to its rule, or else is expanded by the core into ops that are
written in turn.

These are written in other functions:

- ``channel_last``: transpositions, which cancel between such layers.
- global pooling, ``mean``, ``max``, ``min``: pooling.
- RNN, GRU, LSTM: their steps, unrolled.
- ``batch_matmul``: an affine layer for each matrix, since the runtime's own never clears its output.
- other activations and normalisations, losses on floats, comparisons, ``where``: arithmetic; ``erf`` by an
  approximation.
- padding, resizing, negative steps, indexing by constants: slices, flips, concatenation, unpooling and affine
  layers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nbla._core import ModelCapture, NdArray, Variable, ancestors, origins_in
from nbla.graph.capture import Capture
from nbla.graph.model_graph import (
    ARRAY,
    INPUT,
    KEY,
    RAMP,
    ArrayType,
    FixedGraph,
    ModelGraph,
    ModelNode,
    evaluate,
    expansion,
    graph_of_call,
    op_type,
)
from nbla.micro.nnb.builder import REFUSED, NnbBuilder
from nbla.micro.nnb.elementwise import ElementwiseWriter
from nbla.micro.nnb.network import NnbFunction, NnbNetwork, NnbVariable, NotInNnbError, Shape
from nbla.micro.nnb.rules import RULES

_Operands: TypeAlias = Sequence[NnbVariable | None]

# A constant keeps its name through these, and with that the type that the settings give it.
_MOVING = ("Identity", "Cast", "Reshape", "Transpose", "Slice", "Flip", "Split")
_MOST_LISTED = 5
_LACKS = "Sony's C runtime has nothing for"


class _OpWriter(NnbBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.owner_op = ""
        self._elementwise = ElementwiseWriter(self)
        self._exact: dict[NnbVariable, NDArray[Any]] = {}  # the constants that are not float32
        self._dtypes: dict[NnbVariable, np.dtype[Any]] = {}  # of those, and of what was refused

    def typed_constant(self, values: NDArray[Any], name: str) -> NnbVariable:
        x = self.constant(values, name)
        if values.dtype != np.float32:
            self._exact[x], self._dtypes[x] = values, values.dtype
        return x

    def call(self, node: ModelNode, inputs: _Operands) -> _Operands:
        """A function of the model, with the conversions of its inputs."""
        self.owner_op = node.op
        try:
            if node.sized:
                raise RuntimeError("its arguments depend on values")
            graph = graph_of_call(node.op, node.arguments, self._types(inputs))
        except RuntimeError as error:
            raise NotInNnbError(f"{_LACKS} {node.op} (function {self.owner!r}): {error}") from None
        return self._write_graph(graph, inputs)

    def _types(self, inputs: _Operands) -> list[ArrayType | None]:
        """Beside a computed value, a float64 parameter counts as the float32 that it will be stored as."""
        dtypes = {x: self._dtypes[x] for x in inputs if x and x in self._dtypes}
        if any(x and x.values is None for x in inputs):
            dtypes = {x: dtype for x, dtype in dtypes.items() if dtype != np.float64 or x.values is None}
        return [(x.shape, dtypes.get(x, np.dtype(np.float32))) if x else None for x in inputs]

    def _write_graph(self, graph: FixedGraph, inputs: _Operands) -> _Operands:
        values: list[_Operands] = []
        for node, types in zip(graph.nodes, graph.types, strict=True):
            if node.op in (INPUT, KEY):
                values.append([inputs[node.arguments["index"]] if node.op == INPUT else None])
            else:
                values.append(self._write(node, [x and values[x[0]][x[1]] for x in node.inputs], types))
        return [y and values[y[0]][y[1]] for y in graph.results]

    def _write(self, node: ModelNode, inputs: _Operands, types: Sequence[ArrayType]) -> _Operands:
        """A variable for each output, hidden ones too."""
        results: _Operands | None = self._fold(node, inputs, types)
        if results is None and types[0][1] == np.float32:
            results = self._by_rule(node, inputs, types[0][0])
        if results is None and (graph := expansion(node.op, node.arguments, self._types(inputs))):
            results = self._write_graph(graph, inputs)
        padded = zip([*(results or ()), *[None] * len(types)], types, strict=False)
        return [y or self._refused(node, inputs, *result_type) for y, result_type in padded]

    def _refused(self, node: ModelNode, inputs: _Operands, shape: Shape, dtype: np.dtype[Any]) -> NnbVariable:
        what = self.owner_op if node.op == self.owner_op else f"{self.owner_op}, which needs {node.op}"
        what += "" if dtype == np.float32 else f" in {dtype}"
        y = self.emit(REFUSED, [x for x in inputs if x], shape, what=what)
        self._dtypes[y] = dtype
        return y

    def _fold(
        self, node: ModelNode, inputs: _Operands, types: Sequence[ArrayType]
    ) -> list[NnbVariable] | None:
        given = [x for x in inputs if x]
        if any(x.values is None for x in given) or op_type(node.op).random:
            return None
        if node.op == "Broadcast" and types[0][1] == np.float32:  # Its rule makes no copy.
            return None
        arrays = [self._exact.get(x, x.values) if x else None for x in inputs]
        results = evaluate(node.op, *arrays, outputs=len(types), **node.arguments)
        name = given[0].name if node.op in _MOVING else ""
        return [
            self.typed_constant(y.astype(dtype), name) for y, (_, dtype) in zip(results, types, strict=False)
        ]

    def _by_rule(self, node: ModelNode, inputs: _Operands, shape: Shape) -> Sequence[NnbVariable] | None:
        if node.op in RULES:
            results = RULES[node.op](self, shape, *inputs, **node.arguments)
        else:
            results = self._elementwise.write(node.op, [x for x in inputs if x], node.arguments)
        return [results] if isinstance(results, NnbVariable) else results

    def name_result(self, y: NnbVariable, name: str, fresh: set[NnbFunction]) -> None:
        """Also names what ``y`` is only another layout of, as far as that is among the fresh functions."""
        if y.values is not None:
            y.name = y.name or name
        while (function := self.producers.get(y)) in fresh and function:
            y.name = name
            if function.kind not in ("Reshape", "Transpose"):
                break
            y = function.inputs[0]


def _needed(functions: Sequence[NnbFunction], outputs: Sequence[NnbVariable]) -> list[NnbFunction]:
    wanted, kept = set(outputs), []
    for function in reversed(functions):
        if function.outputs[0] in wanted:
            wanted.update(function.inputs)
            kept.append(function)
    return kept[::-1]


def _refuse_what_is_left(functions: Sequence[NnbFunction]) -> None:
    problems: dict[str, str] = {}
    for f in functions:
        if f.kind == REFUSED:
            problems[f.name] = f.arguments["what"]
        elif not all(x.size for x in (*f.inputs, *f.outputs)):
            problems.setdefault(f.name, "an empty array")
    if len(problems) > 1:  # A conversion has no name. The function that reads its result says more.
        problems.pop("", None)
    examples = {what: name for name, what in reversed(problems.items())}
    if examples:
        listed = [f"{what} (function {name!r})" for what, name in reversed(examples.items())]
        more = f", and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
        raise NotInNnbError(f"{_LACKS} {'; '.join(listed[:_MOST_LISTED])}{more}")


def lower(
    inputs: Mapping[str, Variable], outputs: Mapping[str, Variable], function_names: Mapping[str, str]
) -> NnbNetwork:
    """Variables keep their names. ``function_names`` is by the name of each function's first output."""
    capture = ModelCapture([], takes_anything=True)
    Capture().add_to(capture, inputs, outputs)
    functions = ancestors(list(outputs.values()))
    leaves = {x.data: x.name for function in functions for x in function.inputs if x.parent is None}
    origins = origins_in(capture, [*functions, *leaves])
    model = ModelGraph(capture)
    graph, writer = model.variants[0], _OpWriter()
    ports = [NnbVariable(tuple(x.shape), name) for name, x in inputs.items()]
    values: list[_Operands] = []
    for number, node in enumerate(graph.nodes):
        origin = origins.get(number)
        if node.op in (INPUT, KEY):
            values.append([ports[node.arguments["index"]] if node.op == INPUT else None])
        elif node.op in (ARRAY, RAMP):
            array = np.broadcast_to(model.constant(node), node.arguments["shape"])
            values.append(
                [writer.typed_constant(array, leaves[origin] if isinstance(origin, NdArray) else "")]
            )
        else:
            names = [] if origin is None or isinstance(origin, NdArray) else [y.name for y in origin.outputs]
            writer.owner = function_names.get(names[0], names[0]) if names else ""
            start = len(writer.functions)
            operands = [x and values[x[0]][x[1]] for x in node.inputs]
            values.append(results := writer.call(node, operands))
            fresh = set(writer.functions[start:])
            for y, name in zip(results, names, strict=False):
                if y:
                    writer.name_result(y, name, fresh)
    ends: list[NnbVariable] = []
    for name, (number, position) in zip(outputs, graph.results, strict=True):
        end = values[number][position]
        assert end is not None
        if end not in writer.producers or end in ends:  # Each output has a buffer of its own.
            end = writer.emit("Identity", [end], end.shape)
        end.name = name
        ends.append(end)
    network = NnbNetwork(ports, ends, _needed(writer.functions, ends))
    _refuse_what_is_left(network.functions)
    for x in network.variables():  # The runtime's kernels need an axis.
        x.shape = x.shape or (1,)
        x.values = None if x.values is None else x.values.reshape(x.shape)
    return network
