"""Schemas for ops that ONNX does not define, read off their converters' signatures."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal

from onnx.defs import OpSchema

_Option = OpSchema.FormalParameterOption
_ATTRIBUTE_TYPES: dict[Any, Any] = {
    int: OpSchema.AttrType.INT,
    float: OpSchema.AttrType.FLOAT,
    str: OpSchema.AttrType.STRING,
    Sequence[float]: OpSchema.AttrType.FLOATS,
}


def _attribute_type(annotation: Any) -> Any:
    """Any other is a list of integers."""
    if typing.get_origin(annotation) is Literal:
        annotation = type(typing.get_args(annotation)[0])
    return _ATTRIBUTE_TYPES.get(annotation, OpSchema.AttrType.INTS)


def schema_of(function: Callable[..., Any], domain: str, op: str, outputs: int) -> OpSchema:
    """An input is optional if it may be None, as is each output but the first. Any dtype will do."""
    annotations, inputs, attributes = typing.get_type_hints(function), [], []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind != parameter.KEYWORD_ONLY:
            option = _Option.Optional if type(None) in typing.get_args(annotations[name]) else _Option.Single
            option = _Option.Variadic if parameter.kind == parameter.VAR_POSITIONAL else option
            inputs.append(OpSchema.FormalParameter(name, "T", param_option=option, is_homogeneous=False))
        elif name != "node":
            is_required = parameter.default is parameter.empty
            attributes.append(
                OpSchema.Attribute(name, _attribute_type(annotations[name]), required=is_required)
            )
    results = [
        OpSchema.FormalParameter(f"y{place}", "T", param_option=_Option.Optional if place else _Option.Single)
        for place in range(outputs)
    ]
    constraints = [("T", ["tensor(float)"], "")]
    return OpSchema(
        op, domain, 1, inputs=inputs, outputs=results, type_constraints=constraints, attributes=attributes
    )
