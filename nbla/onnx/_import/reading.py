"""From ONNX's messages to blocks of nodes."""

from __future__ import annotations

import graphlib
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
    numpy_helper,
)

from nbla._core import Variable, spill
from nbla.formats import FormatError
from nbla.graph.marks import CONSTANT
from nbla.onnx._import import dtypes, registry
from nbla.onnx._import.parsing import Extent
from nbla.onnx._import.program import Array, Block, Node, Signature, UnsupportedError
from nbla.onnx._import.tensor import MAX_CONSTANT_SIZE, Constant, Tensor, storable
from nbla.onnx._import.weights import Roles

MAX_DEPTH = 64
"""Of subgraphs and function calls within each other."""
MAX_NODES = 1_000_000
"""With each call of a function written out."""

Opsets = Mapping[str, int]
Bindings = Mapping[str, AttributeProto]
"""The attributes of the function call that is being read."""


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _check_names(names: Iterable[object]) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise FormatError(f"the name {name!r} is damaged, or not in UTF-8")


def opsets_of(owner: Any) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in owner.opset_import}


def _in_order(nodes: list[Node]) -> list[Node]:
    """Some tools that edit models leave the nodes unsorted."""
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if producers.setdefault(name, node) is not node:
                raise FormatError(f"{name!r} is the output of both {producers[name]} and {node}")
    sources = {node: [producers[name] for name in node.reads if name in producers] for node in nodes}
    places = {node: place for place, node in enumerate(nodes)}
    if all(places[source] < places[node] for node in nodes for source in sources[node]):
        return nodes
    try:
        return list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        raise FormatError(f"{error.args[1][0]} depends on its own output") from None


def _stored_floats(node: Node) -> tuple[str, Array]:
    """The output and the value of a Constant node that may hold a weight; for other nodes, no name."""
    if node.op == "Constant" and not node.domain and len(node.attributes) == 1:
        [(kind, value)] = node.attributes.items()
        if kind in ("value", "sparse_value", "value_floats"):
            return node.outputs[0], np.asarray(value, np.float32 if kind == "value_floats" else None)
    return "", np.zeros(0)


class Reader:
    """Reads the parts of one model. What is unsupported is listed in `problems`; what is damaged raises."""

    def __init__(
        self,
        path: Path | None = None,
        functions: Iterable[FunctionProto] = (),
        left_in_file: Mapping[bytes, Extent] | None = None,
    ) -> None:
        self.path, self.left_in_file = path, left_in_file or {}
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}
        self.parameters: dict[str, Variable] = {}
        self.problems: list[str] = []
        self._depth = self._node_count = 0
        self._scopes: set[str] = set()
        self._bodies: dict[object, tuple[Block, int]] = {}

    def _external_file(self, location: str) -> Path:
        if self.path is None:
            raise FormatError("its values are in another file, so the model must be loaded by its path")
        file = (self.path.parent / location).resolve()
        # Caches of models make the model and its data links into one store.
        folders = self.path.parent.resolve(), self.path.resolve().parent
        climbs = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir
        if climbs or not any(file.is_relative_to(folder) for folder in folders):
            raise FormatError(f"its values are said to be in {location!r}, outside the model's folder")
        if not file.is_file():
            raise FormatError(f"its values are in {location!r}, which is not a file beside the model")
        return file

    def _external_array(self, tensor: TensorProto, dtype: dtypes.DType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._external_file(entries.get("location", ""))
        length, offset = math.prod(tensor.dims) * dtype.itemsize, int(entries.get("offset") or 0)
        if int(entries.get("length") or length) != length:
            raise FormatError(
                f"its shape takes {length} bytes, but its length is given as {entries['length']}"
            )
        if not 0 <= offset <= file.stat().st_size - length:
            raise FormatError(f"{file.name!r} is too short to hold {length} bytes from {offset} on")
        with file.open("rb") as stream:
            return Extent(stream, offset, length).array(tuple(tensor.dims), dtype)

    def _inner_array(self, tensor: TensorProto, dtype: dtypes.DType) -> Array:
        extent = self.left_in_file.get(tensor.raw_data) if self.left_in_file else None
        if extent is None or tensor.HasField("segment"):
            return numpy_helper.to_array(tensor)
        length = math.prod(tensor.dims) * dtype.itemsize
        if extent.length != length:
            raise FormatError(f"its shape takes {length} bytes, but it has {extent.length}")
        return extent.array(tuple(tensor.dims), dtype)

    def array(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if isinstance(tensor, SparseTensorProto):
            return self._sparse_array(tensor)
        dtype = dtypes.from_code(tensor.data_type)
        try:
            if min(tensor.dims, default=0) < 0:
                raise FormatError(f"its shape is {list(tensor.dims)}")
            if tensor.data_location == TensorProto.EXTERNAL:
                return self._external_array(tensor, dtype)
            return self._inner_array(tensor, dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise FormatError(f"tensor {tensor.name!r}: {error}") from None

    def _sparse_array(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.array(tensor.values), self.array(tensor.indices)
        try:
            if math.prod(tensor.dims) > MAX_CONSTANT_SIZE:
                raise ValueError(f"its shape {list(tensor.dims)} has over {MAX_CONSTANT_SIZE} elements")
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
        except (ValueError, IndexError) as error:
            raise FormatError(f"sparse tensor {tensor.values.name!r}: {error}") from None
        return dense

    def _attribute(self, attribute: AttributeProto, opsets: Opsets, bindings: Bindings) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto | SparseTensorProto):
            return self.array(value)
        if isinstance(value, GraphProto):
            return self.graph(value, opsets, bindings)
        return None if isinstance(value, TypeProto) else registry.as_text(value)

    def _count(self, nodes: int) -> None:
        self._node_count += nodes
        if self._node_count > MAX_NODES:
            raise FormatError(f"it has more than {MAX_NODES} nodes, with its functions written out")

    def _node(self, proto: NodeProto, opsets: Opsets, bindings: Bindings) -> Node:
        self._count(1)
        _check_names([proto.op_type, proto.domain, *proto.input, *proto.output])
        domain, inputs = _domain(proto.domain), list(proto.input)
        node = Node(proto.op_type, domain, opsets, proto.name, inputs, [*proto.output], {}, [])
        given = {
            attribute.name: bindings[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            for attribute in proto.attribute
            if not attribute.ref_attr_name or attribute.ref_attr_name in bindings
        }
        if (function := self.functions.get((domain, node.op, proto.overload))) is not None:
            known = {*function.attribute, *(attribute.name for attribute in function.attribute_proto)}
            self.problems += [
                f"{node}: there is no attribute {name!r}" for name in given if name not in known
            ]
            node.body = self._call(function, given, opsets)
        else:
            try:
                registry.check(node, given)
                node.attributes = {name: self._attribute(a, opsets, bindings) for name, a in given.items()}
            except UnsupportedError as error:
                self.problems += [f"{node}: {problem}" for problem in error.args]
                for attribute in given.values():  # Its subgraphs may have more to report.
                    if attribute.type == AttributeProto.GRAPH:
                        self.graph(attribute.g, opsets, bindings)
            else:
                node.message = registry.message_for_body(node, given)
        node.reads = [*filter(None, inputs), *(name for block in node.blocks() for name in block.captured)]
        return node

    def _block(
        self, inputs: list[str], outputs: list[str], owner: Any, opsets: Opsets, bound: Bindings
    ) -> Block:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise FormatError(f"its subgraphs or function calls are nested more than {MAX_DEPTH} deep")
        block = Block(inputs, outputs, _in_order([self._node(node, opsets, bound) for node in owner.node]))
        self._depth -= 1
        if isinstance(owner, GraphProto):
            roles = Roles(block)
            self._read_initializers(owner, block, roles)
            self._read_constant_nodes(block, roles)
        defined = {"", *inputs, *block.initializers, *(name for node in block.nodes for name in node.outputs)}
        read = dict.fromkeys([*(name for node in block.nodes for name in node.reads), *outputs])
        block.captured = [name for name in read if name not in defined]
        return block

    def _call(self, function: FunctionProto, given: Bindings, opsets: Opsets) -> Block:
        """Calls with the same attributes share one body, which counts for each of them."""
        attributes = tuple((name, attribute.SerializeToString()) for name, attribute in given.items())
        key = function.domain, function.name, function.overload, attributes
        if key in self._bodies:
            self._count(self._bodies[key][1])
        else:
            before = self._node_count
            self._bodies[key] = self.function(function, given, opsets), self._node_count - before
        return self._bodies[key][0]

    def function(self, function: FunctionProto, given: Bindings, opsets: Opsets) -> Block:
        """The body of a function, for a call with the attributes ``given``."""
        bindings = {**{attribute.name: attribute for attribute in function.attribute_proto}, **given}
        opsets = {**opsets, **opsets_of(function)}
        block = self._block([*function.input], [*function.output], function, opsets, bindings)
        # ONNX's bodies declare the optional outputs that they do not compute.
        block.outputs = ["" if name in block.captured else name for name in block.outputs]
        for name in (name for node in block.nodes for name in node.reads if name in block.captured):
            raise FormatError(f"function {function.name!r} reads {name!r}, which it does not have")
        return block

    def graph(self, graph: GraphProto, opsets: Opsets, bindings: Bindings) -> Block:
        inputs, outputs = [x.name for x in graph.input], [y.name for y in graph.output]
        if self._depth == 0 and "" in (*inputs, *outputs):
            raise ValueError("an input or output of the model has no name")
        block = self._block(inputs, outputs, graph, opsets, bindings)
        for value in (*graph.output, *graph.input):
            try:
                block.signatures[value.name] = _signature(value.type)
            except UnsupportedError as error:
                if self._depth == 0:
                    self.problems.append(f"the model's input or output {value.name!r}: {error}")
        return block

    def _read_initializers(self, graph: GraphProto, block: Block, roles: Roles) -> None:
        sparse: list[tuple[str, Any]] = [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        for name, tensor in [*((tensor.name, tensor) for tensor in graph.initializer), *sparse]:
            _check_names([name])
            try:
                array = self.array(tensor)
            except UnsupportedError as error:
                self.problems.append(f"initializer {name!r}: {error}")
                array = np.zeros(0)
            if roles.is_parameter(name, array):
                block.initializers[name] = self._parameter(
                    name, array, roles.is_statistic(name, in_node=False)
                )
            else:
                block.initializers[name] = Constant(array)

    def _read_constant_nodes(self, block: Block, roles: Roles) -> None:
        """Some exporters keep weights in Constant nodes. Those become initializers."""
        has_initializers = any(not isinstance(x, Constant) for x in block.initializers.values())
        others = []
        for node in block.nodes:
            name, array = _stored_floats(node)
            if name and roles.is_parameter_in_node(name, array, has_initializers):
                block.initializers[name] = self._parameter(
                    name, array, roles.is_statistic(name, in_node=True)
                )
            else:
                others.append(node)
        block.nodes = others

    def _parameter(self, name: str, array: Array, is_statistic: bool) -> Tensor:
        variable = Variable.from_numpy_array(storable(array), need_grad=not is_statistic)
        spill(variable.data)
        variable.info = CONSTANT  # A save that is not told its name must not take it for an input.
        self.parameters[self._parameter_name(name)] = variable
        return Tensor.typed(array.dtype, variable)

    def _parameter_name(self, name: str) -> str:
        """In nbla a slash parts scopes. Dots stand in where a scope would be nameless or a parameter."""
        parts = name.replace("\0", "").split("/")
        scopes = ["/".join(parts[:end]) for end in range(1, len(parts))]
        if all(part.strip(".") for part in parts) and not any(scope in self.parameters for scope in scopes):
            name = "/".join(parts)
            self._scopes.update(scopes)
        else:
            name = ".".join(parts).strip(".")
        while not name or name in self.parameters or name in self._scopes:
            name += f"_{len(self.parameters)}"
        return name


def _signature(declared: TypeProto) -> Signature:
    kind = declared.WhichOneof("value")
    if kind is None:
        return Signature(None, None)
    if kind != "tensor_type":
        raise UnsupportedError(f"it is a {kind.removesuffix('_type')}, and only tensors are supported there")
    tensor = declared.tensor_type
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in tensor.shape.dim
    )
    dtype = dtypes.from_code(tensor.elem_type) if tensor.elem_type else None
    return Signature(dtype, sizes if tensor.HasField("shape") else None)
