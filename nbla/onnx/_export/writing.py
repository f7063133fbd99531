"""From a translated graph to a file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from nbla.base.logger import logger
from nbla.formats import Target, atomic_write
from nbla.onnx._export.assembly import Declaration, OnnxGraph
from nbla.onnx._export.builder import element_type
from nbla.onnx._export.tensor import Branch, Node, Tensor, nodes_behind

LARGEST_MESSAGE = 2**31 - 1
"""Protobuf's limit. The weights of a model that would pass it go into a file of their own."""

_SMALL = 1024  # Bytes. Such constants stay in the model, where shape inference sees them.
_ALIGNMENT = 4096  # So that a runtime can map the weights.
_TYPE_OF_FUNCTION = re.compile(r" \(\w+\)$")  # Messages show it after the name.


class _Names:
    def __init__(self, graph: OnnxGraph) -> None:
        self.taken = {*graph.inputs, *graph.outputs}
        self.counts: Counter[str] = Counter()
        results = zip(reversed(graph.results), reversed(list(graph.outputs)), strict=True)
        self.of = {y: name for y, name in results if y.node}
        self.constants: dict[str, NDArray[Any]] = {}
        self.alike: dict[object, list[str]] = {}

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self.taken:
            self.counts[wish] += 1
            name = f"{wish}_{self.counts[wish]}"
        self.taken.add(name)
        return name

    def __call__(self, x: Tensor | None, wish: str = "constant") -> str:
        if x is None:
            return ""
        if x.node is None and x.value is None:  # An input, of which each variant has a tensor.
            return x.name
        if x not in self.of:
            self.of[x] = self.fresh(wish) if x.value is None else self.declare(x.value, x.name)
        return self.of[x]

    def declare(self, value: NDArray[Any], wish: str) -> str:
        """Equal constants of one origin are stored once, such as the weights of an unrolled loop."""
        sample = value.flat[:_SMALL].tobytes()
        namesakes = self.alike.setdefault((wish, value.dtype, value.shape, sample), [])
        for name in namesakes:
            if np.array_equal(self.constants[name], value):
                return name
        namesakes.append(self.fresh(wish or "constant"))
        self.constants[namesakes[-1]] = value
        return namesakes[-1]


def _declarations(declared: Mapping[str, Declaration]) -> Iterator[onnx.ValueInfoProto]:
    for name, (dtype, shape) in declared.items():
        yield helper.make_tensor_value_info(name, element_type(dtype), shape)


def _add_nodes(
    proto: onnx.GraphProto, outputs: Sequence[tuple[str, Tensor]], names: _Names, in_scope: frozenset[Node]
) -> None:
    """Those behind the named outputs, unless a graph around this one has them."""
    nodes = [node for node in nodes_behind(y for _, y in outputs) if node not in in_scope]
    for node in nodes:
        inputs = [names(x) for x in node.inputs]
        label = names.fresh(f"{_TYPE_OF_FUNCTION.sub('', node.origin)}/{node.op_type}")
        results = [names(y, f"{label}:{index}") for index, y in enumerate(node.outputs)]
        attributes: dict[str, Any] = {
            key: _subgraph(value, f"{label}/{key}", names, in_scope.union(nodes))
            if isinstance(value, Branch)
            else value
            for key, value in node.attributes.items()
        }
        proto.node.append(helper.make_node(node.op_type, inputs, results, label, **attributes))
    for output, y in outputs:
        if names(y) != output:
            proto.node.append(helper.make_node("Identity", [names(y)], [output], names.fresh("Identity")))


def _subgraph(branch: Branch, name: str, names: _Names, in_scope: frozenset[Node]) -> onnx.GraphProto:
    proto, outputs = onnx.GraphProto(name=name), [(names.fresh(name), y) for y in branch.results]
    _add_nodes(proto, outputs, names, in_scope)
    proto.output.extend(helper.make_tensor_value_info(key, element_type(y.dtype), None) for key, y in outputs)
    return proto


def _without_weights(
    graph: OnnxGraph, name: str, ir_version: int
) -> tuple[onnx.ModelProto, list[NDArray[Any]]]:
    """The model, and the values that its initializers lack."""
    names = _Names(graph)
    opset = helper.make_opsetid("", graph.opset)
    model = onnx.ModelProto(ir_version=ir_version, producer_name="nbla", opset_import=[opset])
    model.graph.name = name
    _add_nodes(model.graph, list(zip(graph.outputs, graph.results, strict=True)), names, frozenset())
    model.graph.input.extend(_declarations(graph.inputs))
    model.graph.output.extend(_declarations(graph.outputs))
    for label, value in names.constants.items():
        model.graph.initializer.add(name=label, data_type=element_type(value.dtype), dims=value.shape)
        if ir_version < 4:  # Then each initializer is also an input.
            model.graph.input.append(
                helper.make_tensor_value_info(label, element_type(value.dtype), value.shape)
            )
    return model, list(names.constants.values())


def _little_endian(value: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(value, value.dtype.newbyteorder("<"))


def _append(stream: IO[bytes], location: str, initializer: onnx.TensorProto, value: NDArray[Any]) -> None:
    stream.write(bytes(-stream.tell() % _ALIGNMENT))
    initializer.data_location = onnx.TensorProto.EXTERNAL
    for key, entry in {"location": location, "offset": stream.tell(), "length": value.nbytes}.items():
        initializer.external_data.add(key=key, value=str(entry))
    stream.write(_little_endian(value).data)


def _warn_of_training(graph: OnnxGraph) -> None:
    if graph.training:
        others = f" and {len(graph.training) - 3} more" if graph.training[3:] else ""
        logger.warning(
            "%s work as in training: dropout drops, and state such as running statistics is not kept from "
            "one run to the next. For inference, export a graph that was built for it.",
            ", ".join(graph.training[:3]) + others,
        )


def write(
    graph: OnnxGraph, target: Target, name: str, ir_version: int | None = None, external_data: bool = False
) -> None:
    least = helper.find_min_ir_version_for([helper.make_opsetid("", graph.opset)])
    if ir_version is not None and not least <= ir_version <= onnx.IR_VERSION:
        raise ValueError(
            f"the IR version must be from {least} to {onnx.IR_VERSION} for opset {graph.opset}, "
            f"got {ir_version}"
        )
    _warn_of_training(graph)
    model, values = _without_weights(graph, name, ir_version or max(least, 4))
    size = model.ByteSize() + sum(value.nbytes + 16 for value in values)
    external_data |= size > LARGEST_MESSAGE
    large = []
    for initializer, value in zip(model.graph.initializer, values, strict=True):
        if external_data and value.nbytes > _SMALL:
            large.append((initializer, value))
        else:
            initializer.raw_data = _little_endian(value).tobytes()
    with atomic_write(target) as stream:
        if not large:
            stream.write(model.SerializeToString())
        elif not isinstance(target, str | os.PathLike):
            raise ValueError("a model with external data needs a file name, not a file object")
        else:
            # The weights replace earlier ones only once the model, too, has found room on the disk.
            path = f"{os.fspath(target)}.data"
            with atomic_write(path) as weights:
                for initializer, value in large:
                    _append(weights, os.path.basename(path), initializer, value)
                stream.write(model.SerializeToString())
                stream.flush()
