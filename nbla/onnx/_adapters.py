"""Low-rank adapters on the matrix products of an imported model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import nbla.functions as F
from nbla._core import Variable
from nbla.graph.marks import CONSTANT
from nbla.onnx._import import dtypes
from nbla.onnx._import.program import Block, Node
from nbla.onnx._import.tensor import Constant, Tensor
from nbla.parameters.tuning import Adapter, new_adapters


class _WeightUse(NamedTuple):
    name: str
    is_transposed: bool


def _weight_uses(block: Block, parameters: Mapping[str, Variable]) -> dict[Node, _WeightUse]:
    """The MatMul and Gemm nodes whose second operand is a matrix of weights."""
    names = {variable: name for name, variable in parameters.items()}
    weights = {
        value: _WeightUse(names[x.variable], False)
        for value, x in block.initializers.items()
        if not isinstance(x, Constant) and x.ndim == 2 and x.dtype in dtypes.NARROW_FLOATS
    }
    uses = {}
    for node in block.nodes:
        if node.domain:
            continue
        if node.op in ("Identity", "Transpose") and (weight := weights.get(node.inputs[0])):
            turns = node.op == "Transpose" and list(node.attributes.get("perm", (1, 0))) == [1, 0]
            weights[node.outputs[0]] = weight._replace(is_transposed=weight.is_transposed != turns)
        elif node.op in ("MatMul", "Gemm") and (weight := weights.get(node.inputs[1])):
            turns = bool(node.attributes.get("transB"))
            uses[node] = weight._replace(is_transposed=weight.is_transposed != turns)
    return uses


class NodeAdapters:
    """A model's adapters, by the nodes that they serve."""

    def __init__(self) -> None:
        self._adapters: dict[Node, tuple[Adapter, bool]] = {}  # With whether the node takes it transposed.

    def add(
        self,
        block: Block,
        parameters: dict[str, Variable],
        patterns: Sequence[str],
        rank: int,
        alpha: float | None,
    ) -> None:
        """Make adapters, and put their parts into ``parameters``."""
        uses = _weight_uses(block, parameters)
        # An adapter has the shape (inputs, outputs) of the weight's last use.
        is_transposed = dict(uses.values())
        shapes = {
            name: parameters[name].shape[:: -1 if turned else 1] for name, turned in is_transposed.items()
        }
        adapters = new_adapters(parameters, shapes, patterns, rank, alpha)
        for name, adapter in adapters.items():
            parameters.update({key: part.apply(info=CONSTANT) for key, part in adapter.named(name).items()})
        for node, use in uses.items():
            if use.name in adapters:
                self._adapters[node] = adapters[use.name], use.is_transposed != is_transposed[use.name]

    def apply(self, node: Node, scope: dict[str, Any]) -> None:
        """Add to the result of a node that has just been converted."""
        if node not in self._adapters:
            return
        adapter, is_transposed = self._adapters[node]
        if is_transposed:
            adapter = Adapter(adapter.up.T, adapter.down.T, adapter.scale)
        x, y = scope[node.inputs[0]].variable, scope[node.outputs[0]]
        rows = F.transpose(x, (1, 0)) if node.attributes.get("transA") else x
        update, factor = adapter.applied_to(rows, rows.ndim - 1), node.attributes.get("alpha", 1)
        scope[node.outputs[0]] = y + Tensor(y.dtype, update if factor == 1 else update * factor)
