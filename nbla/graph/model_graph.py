"""A model graph, to be read by the writers of other formats. src/cpp/model/graph.hpp describes it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla import _core
from nbla._core import ModelCapture, ModelContents, ModelSession, NdArray, OpType
from nbla.graph.polynomials import Term

# The ops whose values come from outside the graph.
INPUT = "@Input"
ARRAY = "@Array"
RAMP = "@Ramp"
KEY = "@Key"

Operand: TypeAlias = tuple[int, int]
"""The number of an earlier node, and one of its outputs."""
ArrayType: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]

op_type = functools.cache(OpType)


class ModelNode(NamedTuple):
    op: str
    arguments: dict[str, Any]
    inputs: Sequence[Operand | None]
    """The last input of a random op is its key."""
    sized: Sequence[tuple[str, int, int]]
    """For each number that a term replaces: its argument, its place in that, and the term."""


class Variant(NamedTuple):
    """The model for the sizes that pass the guards among its terms."""

    nodes: Sequence[ModelNode]
    results: Sequence[Operand]
    terms: Sequence[Term]
    reasons: Sequence[str]


class FixedGraph(NamedTuple):
    """Nodes without terms, whose inputs have the dtypes that their ops work in."""

    nodes: Sequence[ModelNode]
    types: Sequence[Sequence[ArrayType]]
    """Of each node's outputs, hidden ones too."""
    results: Sequence[Operand | None]


def _fixed_graph(nodes: Sequence[Any], types: Sequence[Any], results: Sequence[Any]) -> FixedGraph:
    return FixedGraph(list(map(ModelNode._make, nodes)), types, results)


def in_order(op: str, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(arguments[name] for name in op_type(op).argument_names)


def graph_of_call(op: str, arguments: Mapping[str, Any], inputs: Sequence[ArrayType | None]) -> FixedGraph:
    """The conversions of the inputs, and then the op or what stands in for it on wide inputs."""
    return _fixed_graph(*_core.graph_of_op(op_type(op), in_order(op, arguments), inputs, False))


def expansion(op: str, arguments: Mapping[str, Any], inputs: Sequence[ArrayType | None]) -> FixedGraph | None:
    """The ops that a composite or a formula is written in, or None if the op is not written in others."""
    graph = _fixed_graph(*_core.graph_of_op(op_type(op), in_order(op, arguments), inputs, True))
    return graph if graph.results and all(node.op != op for node in graph.nodes) else None


def evaluate(kind: str, *inputs: ArrayLike | None, outputs: int = 1, **arguments: Any) -> list[NDArray[Any]]:
    """Run an op in the core."""
    arrays = tuple(None if x is None else NdArray.from_numpy_array(x) for x in inputs)
    results = op_type(kind).call(arrays, in_order(kind, arguments), outputs)
    results = results if isinstance(results, tuple) else (results,)
    if not any(x is not None for x in inputs):  # Then they are variables.
        results[0].forward()
        results = [variable.data for variable in results]
    return [array.get_data("r") for array in results]


class ModelGraph:
    """What a capture holds by now, or what a session runs.

    Attributes:
        free_sizes: By name, each with its example.
        inputs: The dtype and the shape of each, by name. A shape has the name of each free size.
        outputs: Their names.
        variants: Any whose guards hold is right.
    """

    def __init__(self, source: ModelCapture | ModelSession) -> None:
        self._contents = ModelContents(source)
        inputs, outputs = self._contents.ports()
        self.free_sizes = self._contents.free_sizes()
        self.inputs = {name: (dtype, shape) for name, dtype, shape in inputs}
        self.outputs = [name for name, _, _ in outputs]
        self.variants = [
            Variant(list(map(ModelNode._make, nodes)), *rest) for nodes, *rest in self._contents.variants()
        ]

    def constant(self, node: ModelNode) -> NDArray[Any]:
        """The values of an `ARRAY` or a `RAMP`. They are yet to be broadcast to its ``shape``."""
        arguments, dtype = node.arguments, _core.numbered_dtype(node.arguments["dtype"])
        if node.op == ARRAY:
            return self._contents.array(arguments["index"]).astype(dtype, copy=False)
        axes = zip(arguments["shape"], arguments["steps"], strict=True)
        lines = np.ix_(*(np.arange(size if step else 1, dtype=np.int64) * step for size, step in axes))
        return np.asarray(sum(lines, arguments["start"])).astype(dtype)

    def at_sizes(self, variant: int, sizes: Sequence[int]) -> FixedGraph:
        """Raises RuntimeError if the variant does not take the sizes, or if a shape depends on values."""
        return _fixed_graph(*self._contents.at_sizes(variant, sizes))
