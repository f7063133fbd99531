"""Which ops can be imported, and how.

A converter is a function whose parameters are the op's inputs, in order, and its attributes, by ONNX's names.
ONNX's schema supplies the attributes' defaults. A node is refused if it has an attribute that the converter
does not take, a value outside a ``Literal``, or one that the function in an ``Annotated`` objects to. So none
can be ignored. A converter may also take ``node``, the `Node` itself, and ``run``, which applies a subgraph
to a list of inputs.

It returns its outputs: each a `Tensor`, or a Variable that stands for the dtype of the first input. If it
returns ``NotImplemented``, or if there is no converter, the op's function body is used.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from onnx import AttributeProto, NodeProto, TensorProto, defs, helper

from nbla.formats import FormatError
from nbla.onnx._import import dtypes
from nbla.onnx._import.foreign_schemas import schema_of
from nbla.onnx._import.program import Node, UnsupportedError

OLDEST_OPSET = 7
_OPSET_OF_LAYER_NORMALIZATION = 17
MICROSOFT = "com.microsoft"
"""The domain of ONNX Runtime's own ops. ONNX has no schemas for them, so converters give the defaults."""


def _refuse_element_type(code: int) -> str | None:
    try:
        dtypes.from_code(code or TensorProto.FLOAT)  # Zero stands for a default.
    except UnsupportedError as error:
        return str(error)
    return None


ElementType: TypeAlias = Annotated[int, _refuse_element_type]
"""An attribute that names a dtype."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass
class Converter:
    function: Callable[..., Any]
    since: int
    float32: bool
    foldable: bool | Callable[..., bool]
    outputs: int

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        return typing.get_type_hints(getattr(self.function, "func", self.function), include_extras=True)

    def folds(self, inputs: Sequence[Any]) -> bool:
        return self.foldable if isinstance(self.foldable, bool) else self.foldable(*inputs)

    def refusal(self, attribute: AttributeProto, name: str) -> str | None:
        """Why it cannot take this attribute, if it cannot."""
        if name not in self.parameters:
            return f"the attribute {name!r} is not supported"
        annotation = self.annotations.get(name)
        if attribute.type in (AttributeProto.GRAPH, AttributeProto.SPARSE_TENSOR):
            return None
        if attribute.type == AttributeProto.TENSOR:
            return _refuse_element_type(attribute.t.data_type)
        value = as_text(helper.get_attribute_value(attribute))
        if typing.get_origin(annotation) is Literal and value not in typing.get_args(annotation):
            return f"{name}={value!r} is not supported, only {list(typing.get_args(annotation))}"
        refuse = getattr(annotation, "__metadata__", [None])[0]
        return None if refuse is None else refuse(value)


_converters: dict[tuple[str, str], list[Converter]] = {}


def converter(
    *ops: str,
    since: int = 1,
    domain: str = "",
    float32: bool = False,
    foldable: bool | Callable[..., bool] = True,
    outputs: int = 1,
) -> Callable[[_Function], _Function]:
    """Register a function for ``ops``, from the opset ``since`` until another takes over.

    Args:
        float32: It computes in float32 alone. For float64 the op's function body is used, if it has one.
        foldable: Its outputs are constants if its inputs are. A function says so for given inputs.
        outputs: The most that it has, for an op that ONNX has no schema for.
    """

    def register(function: _Function) -> _Function:
        for op in ops:
            versions = _converters.setdefault((domain, op), [])
            versions.append(Converter(function, since, float32, foldable, outputs))
            versions.sort(key=lambda version: version.since)
        return function

    return register


def as_text(value: Any) -> Any:
    """ONNX's strings are bytes."""
    if isinstance(value, list) and value and isinstance(value[0], bytes):
        return [as_text(entry) for entry in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Operator:
    """An op in one opset."""

    def __init__(self, schema: defs.OpSchema, opset: int) -> None:
        self.schema = schema
        self.attributes: dict[str, Any] = schema.attributes
        versions = _converters.get((schema.domain, schema.name), [])
        self.converter = next((version for version in reversed(versions) if version.since <= opset), None)
        self.has_body = bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
        self.defaults = {name: a.default_value for name, a in self.attributes.items() if a.default_value.type}
        self.default_values = {
            name: as_text(helper.get_attribute_value(a)) for name, a in self.defaults.items()
        }
        self.input_types = [x.type_str if x.is_homogeneous else None for x in schema.inputs]
        single = defs.OpSchema.FormalParameterOption.Single
        self.required_inputs = {place: x.name for place, x in enumerate(schema.inputs) if x.option == single}


@functools.lru_cache(maxsize=4096)
def find_operator(domain: str, op: str, opset: int) -> Operator | None:
    if (domain, op) in foreign_ops() and opset >= 1:
        [only] = _converters[domain, op]
        return Operator(schema_of(only.function, domain, op, only.outputs), opset)
    if (domain, op) == ("", "LayerNormalization"):  # ONNX Runtime's optimizer writes it in any opset.
        opset = max(opset, _OPSET_OF_LAYER_NORMALIZATION)
    try:
        return Operator(defs.get_schema(op, opset, domain), opset)
    except (defs.SchemaError, TypeError):
        return None


def operator_of(node: Node) -> Operator:
    operator = find_operator(node.domain, node.op, node.opset)
    if operator is None and not node.domain:
        raise UnsupportedError(f"ONNX has no such op in opset {node.opset}")
    if operator is None or not (operator.converter or operator.has_body):
        raise UnsupportedError("the op is not supported")
    return operator


def supported_ops() -> set[tuple[str, str]]:
    """The domain and name of each of ONNX's ops that is imported, by a converter or by its function body."""
    found = (find_operator(s.domain, s.name, s.since_version) for s in defs.get_all_schemas())
    return {
        (operator.schema.domain, operator.schema.name)
        for operator in found
        if operator and (operator.converter or operator.has_body)
    }


def foreign_ops() -> list[tuple[str, str]]:
    """The domain and name of each op of ONNX Runtime's that is imported, and that ONNX does not define."""
    return sorted(
        key for key in _converters if key[0] == MICROSOFT or key == ("", "SimplifiedLayerNormalization")
    )


def _check_operands(node: Node, operator: Operator) -> None:
    schema = operator.schema
    for kind, count, least, most in (
        ("inputs", len(node.inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, schema.max_output),
    ):
        if not least <= count <= most:
            raise FormatError(f"{node} has {count} {kind}, where the op has from {least} to {most}")
    for place, name in operator.required_inputs.items():
        if not node.inputs[place] and node.op != "Resize":  # In opset 11, exporters leave out its roi.
            raise FormatError(f"{node} lacks its input {name}")


def check(node: Node, attributes: Mapping[str, AttributeProto]) -> None:
    """Raise an UnsupportedError that has an argument for each thing about the node that is unsupported."""
    operator = operator_of(node)
    _check_operands(node, operator)
    problems = []
    for name, declared in operator.attributes.items():
        if name in attributes and attributes[name].type != int(declared.type):
            raise FormatError(f"{node}: the attribute {name!r} must have the type {declared.type.name}")
        if declared.required and name not in attributes:
            raise FormatError(f"{node} lacks its attribute {name!r}")
    for name, attribute in {**operator.defaults, **attributes}.items():
        if name not in operator.attributes:
            problems.append(f"there is no attribute {name!r} in opset {node.opset}")
        elif operator.converter and (refusal := operator.converter.refusal(attribute, name)):
            problems.append(refusal)
    if problems:
        raise UnsupportedError(*problems)


def message_for_body(node: Node, attributes: Mapping[str, AttributeProto]) -> bytes:
    """What ONNX needs to know of a node to make its function body, if it has one."""
    operator = operator_of(node)
    if not operator.has_body:
        return b""
    message = NodeProto(op_type=node.op, domain=node.domain, input=node.inputs, output=node.outputs)
    for name, attribute in {**operator.defaults, **attributes}.items():
        message.attribute.append(attribute)
        message.attribute[-1].name = name
    return message.SerializeToString()
