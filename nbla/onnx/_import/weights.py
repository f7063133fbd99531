"""Which of a graph's stored tensors are weights. ONNX does not say, so their use has to tell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nbla.onnx._import import dtypes
from nbla.onnx._import.program import Array, Block, Node

_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "BatchNormalization", "InstanceNormalization"}
_FURTHER_LAYERS = {"DeformConv", "GroupNormalization", "LayerNormalization", "RMSNormalization"}
_RECURRENT_LAYERS = {"RNN", "GRU", "LSTM"}
_WEIGHT_NAMES = ("weight", "bias", "gamma", "beta")
# What these ops read after their first input is a setting, and no weight.
_WITH_SETTINGS = {"QuantizeLinear", "DequantizeLinear", "QGemm", "Resize", "Upsample"}
# Exporters put these between a weight and its layer.
_REARRANGING = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
# What these ops read only decides sizes and positions.
_STRUCTURAL = {"OneHot", "Range", "Shape", "Size"}
_FLOAT_CODES = {dtypes.CODES[dtype] for dtype in dtypes.FLOATS}

Use = tuple[Node, int]
"""A node, and the place of an input."""


def _is_setting(node: Node, place: int) -> bool:
    return (node.op in _WITH_SETTINGS or node.op.startswith("QLinear")) and place > 0


def _with_inner(block: Block) -> Iterator[Node]:
    """Its nodes in order, each after those of its subgraphs."""
    for node in block.nodes:
        for inner in node.blocks():
            yield from _with_inner(inner)
        yield node


def _behind_outputs(block: Block) -> set[str]:
    """The values that reach an output as numbers, and not merely as sizes or settings."""
    found = set(block.outputs)
    for node in reversed(list(_with_inner(block))):
        makes_integers = node.op == "Cast" and node.attributes.get("to") not in _FLOAT_CODES
        if node.op not in _STRUCTURAL and not makes_integers and not found.isdisjoint(node.outputs):
            found.update(name for place, name in enumerate(node.inputs) if not _is_setting(node, place))
            found.update(name for inner in node.blocks() for name in inner.outputs)
    return found


def _is_parameter(name: str, array: Array, uses: Sequence[Use]) -> bool:
    """Floats are. But a single number is a constant, unless it is a weight."""
    is_weight = name.endswith(_WEIGHT_NAMES) or any(node.op in _LAYERS for node, _ in uses)
    is_setting = any(_is_setting(*use) for use in uses)
    return array.dtype in dtypes.FLOATS and not is_setting and array.size > (0 if is_weight else 1)


class Roles:
    """The uses of the values in a block and its subgraphs."""

    def __init__(self, block: Block) -> None:
        nodes, self._behind_outputs = list(_with_inner(block)), _behind_outputs(block)
        self._producers = {name: node.op for node in nodes for name in node.outputs}
        self._uses: dict[str, list[Use]] = defaultdict(list)
        for node in nodes:
            for place, name in enumerate(node.inputs):
                self._uses[name].append((node, place))

    def _final_uses(self, name: str) -> list[Use]:
        found, pending = [], list(self._uses[name])
        while pending:
            node, place = pending.pop()
            if node.op in _REARRANGING and place == 0 and node.outputs:
                pending += self._uses[node.outputs[0]]
            else:
                found.append((node, place))
        return found

    def _belongs_to_a_layer(self, array: Array, node: Node, place: int) -> bool:
        if node.op == "Add":  # A bias, if it follows a layer and has a value for each channel.
            return (
                array.size == max(array.shape, default=1)
                and self._producers.get(node.inputs[1 - place]) in _LAYERS
            )
        if node.op == "Gather":  # A table of embeddings.
            return place == 0 and array.ndim == 2
        if node.op in _RECURRENT_LAYERS:  # The others are the input, the lengths and the first states.
            return place in (1, 2, 3, 7)
        return node.op in _LAYERS or node.op in _FURTHER_LAYERS

    def is_parameter(self, name: str, array: Array) -> bool:
        """For an initializer."""
        return _is_parameter(name, array, self._uses[name])

    def is_parameter_in_node(self, name: str, array: Array, has_initializers: bool) -> bool:
        """For the value of a Constant node.

        An exporter that keeps weights in initializers puts masks, anchors and the like into such nodes.
        There, a value has to be part of a layer.
        """
        uses = self._final_uses(name)
        if not (uses and _is_parameter(name, array, uses) and np.isfinite(array).all()):
            return False
        in_a_layer = any(self._belongs_to_a_layer(array, *use) for use in uses)
        return in_a_layer or (not has_initializers and name in self._behind_outputs)

    def is_statistic(self, name: str, in_node: bool) -> bool:
        uses = self._final_uses(name) if in_node else self._uses[name]
        return any(node.op == "BatchNormalization" and place >= 3 for node, place in uses)
