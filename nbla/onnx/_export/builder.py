"""Adding nodes in the form that an opset wants them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, defs, helper

from nbla.onnx._export.tensor import Node, Operand, Shape, Tensor, Unsupported, nodes_behind

OPSETS = range(7, defs.onnx_opset_version() + 1)
TO_THE_END = 2**63 - 1
"""As the stop of a slice."""


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@functools.cache
def _type_string(dtype: np.dtype[Any]) -> str:
    return f"tensor({TensorProto.DataType.Name(element_type(dtype)).lower()})"


class _Signature:
    """What one version of an op takes and gives."""

    def __init__(self, schema: defs.OpSchema) -> None:
        self.attributes = set(schema.attributes)
        self.input_names = [formal.name.lower() for formal in schema.inputs]
        self.inputs = [(formal.type_str, set(formal.types)) for formal in schema.inputs]
        self.outputs = [(formal.type_str, set(formal.types)) for formal in schema.outputs]

    def typed(self, inputs: Sequence[Tensor | None]) -> Iterable[tuple[str, set[str], Tensor]]:
        for index, x in enumerate(inputs):
            if x is not None:
                yield *self.inputs[min(index, len(self.inputs) - 1)], x

    def accepts(self, inputs: Sequence[Tensor | None], keywords: Iterable[str]) -> bool:
        return all(_type_string(x.dtype) in allowed for _, allowed, x in self.typed(inputs)) and all(
            name in self.attributes or name in self.input_names for name in keywords
        )

    def dtype(self, formal: tuple[str, set[str]], inputs: Sequence[Tensor | None]) -> np.dtype[Any]:
        """That of an input with the same type variable, or else the usual one of those that are allowed."""
        bound = [x.dtype for variable, _, x in self.typed(inputs) if variable == formal[0]]
        usual = map(np.dtype, ("int64", "float32", "bool", "int32", "uint8"))
        return next(dtype for dtype in (*bound, *usual) if _type_string(dtype) in formal[1])


@functools.cache
def _signature(op_type: str, opset: int) -> _Signature | None:
    if not defs.has(op_type, opset):
        return None
    schema = defs.get_schema(op_type, opset)
    return None if schema.deprecated else _Signature(schema)


class Builder:
    """Makes tensors. The methods that only move elements do so at once for constants."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.origin = ""
        """The name of the function that is being translated."""
        self.pinned: list[tuple[str, int]] = []

    def pin(self, size: int) -> None:
        """Note that what follows holds for this size alone, so it must not be that of the batch."""
        self.pinned.append((self.origin, size))

    def require(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise Unsupported(f"{what} needs opset {opset}", opset)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        return Tensor(self, array.dtype, array.shape, value=array, name=name)

    def _find(self, op_type: str, inputs: Sequence[Tensor | None], keywords: Iterable[str]) -> _Signature:
        for opset in range(self.opset, OPSETS.stop):
            signature = _signature(op_type, opset)
            if signature is not None and signature.accepts(inputs, keywords):
                self.require(opset, f"ONNX's {op_type}")
                return signature
        dtypes = ", ".join(dict.fromkeys(x.dtype.name for x in inputs if x))
        raise Unsupported(f"ONNX has no {op_type} for {dtypes}")

    def nodes(self, op_type: str, count: int, *given: Tensor | None, **keywords: Any) -> list[Tensor]:
        """The ``count`` outputs of a new node.

        A keyword that is not None becomes an attribute or a constant input, whichever the opset has.
        """
        inputs = list(given)
        keywords = {name: value for name, value in keywords.items() if value is not None}
        signature = self._find(op_type, inputs, keywords)
        for name in [name for name in keywords if name not in signature.attributes]:
            index = signature.input_names.index(name)
            inputs += [None] * (index + 1 - len(inputs))
            inputs[index] = self.constant(
                keywords.pop(name), signature.dtype(signature.inputs[index], inputs)
            )
        while inputs and inputs[-1] is None:
            inputs.pop()
        node = Node(op_type, inputs, keywords, self.origin)
        formals = [signature.outputs[min(index, len(signature.outputs) - 1)] for index in range(count)]
        node.outputs = [Tensor(self, signature.dtype(formal, inputs), node=node) for formal in formals]
        return node.outputs

    def node(
        self,
        op_type: str,
        *inputs: Tensor | None,
        shaped: Sequence[int] | None = None,
        typed: DTypeLike | None = None,
        **keywords: Any,
    ) -> Tensor:
        """A node with one output. ``typed`` is its dtype where the inputs do not decide that."""
        [y] = self.nodes(op_type, 1, *inputs, **keywords)
        y.known_shape = None if shaped is None else tuple(shaped)
        y.dtype = y.dtype if typed is None else np.dtype(typed)
        return y

    def elementwise(self, op_type: str, *operands: Operand, **keywords: Any) -> Tensor:
        """A node whose operands broadcast. Numbers take the dtype of the tensors beside them."""
        beside = operands[1:] if op_type == "Where" else operands
        dtype = next((x.dtype for x in beside if isinstance(x, Tensor)), np.dtype(np.float32))
        inputs = [x if isinstance(x, Tensor) else self.constant(x, dtype) for x in operands]
        if op_type in ("LessOrEqual", "GreaterOrEqual") and self.opset < 12:
            return self.elementwise(op_type.removesuffix("OrEqual"), *inputs) | inputs[0].equals(inputs[1])
        shapes = [x.known_shape for x in inputs if x.known_shape is not None]
        shape = np.broadcast_shapes(*shapes) if len(shapes) == len(inputs) else None
        return self.node(op_type, *inputs, shaped=shape, **keywords)

    def where(self, condition: Tensor, x_true: Operand, x_false: Operand) -> Tensor:
        return self.elementwise("Where", condition, x_true, x_false)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.elementwise("Clip", x, min=float(low), max=float(high))

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        source = x.made_by("Cast")
        if source and source.dtype.itemsize < x.dtype.itemsize and np.can_cast(source.dtype, x.dtype):
            source.known_shape = x.known_shape
            x = source  # Nothing was lost on the way, so a comparison reaches a Where directly.
        if x.dtype == dtype:
            return x
        if x.value is not None:
            return self.constant(x.value.astype(dtype), name=x.name)
        return self.node("Cast", x, to=element_type(dtype), shaped=x.known_shape, typed=dtype)

    def truth(self, x: Tensor) -> Tensor:
        """Everything but zero is true."""
        return self.cast(x, np.bool_)

    def number(self, x: Tensor) -> Tensor:
        return self.cast(x, np.float32)

    def reshape(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        if x.known_shape == shape:
            return x
        if x.value is not None:
            return self.constant(x.value.reshape(shape), name=x.name)
        if source := x.made_by("Reshape"):
            return self.reshape(source, shape)
        return self.node("Reshape", x, shape=shape, allowzero=1 if 0 in shape else None, shaped=shape)

    def unsqueeze(self, x: Tensor, *axes: int) -> Tensor:
        """``axes`` are those of the result, and not negative."""
        return self.node("Unsqueeze", x, axes=axes) if axes else x

    def transpose(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        axes = list(axes)
        if x.value is not None:
            return self.constant(x.value.transpose(axes), name=x.name)
        shape = None if x.known_shape is None else tuple(x.shape[axis] for axis in axes)
        if x.node and (source := x.made_by("Transpose")):
            axes = [x.node.attributes["perm"][axis] for axis in axes]
            x = source
        return x if axes == sorted(axes) else self.node("Transpose", x, perm=axes, shaped=shape)

    def move_axis(self, x: Tensor, source: int, target: int) -> Tensor:
        axes = list(range(x.ndim))
        axes.insert(target % x.ndim, axes.pop(source))
        return self.transpose(x, axes)

    def broadcast(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        if x.shape == shape:
            return x
        before = (1,) * (len(shape) - x.ndim) + x.shape
        stretched = [1 if size == old else size for size, old in zip(shape, before, strict=True)]
        if self.opset < 8:
            return self.node("Tile", self.reshape(x, before), repeats=stretched, shaped=shape)
        return self.node("Expand", x, shape=stretched, shaped=shape)

    def full(self, shape: Iterable[int], value: float, dtype: DTypeLike = np.float32) -> Tensor:
        return self.broadcast(self.constant(value, dtype), shape)

    def arange(self, count: int, trailing_axes: int = 0) -> Tensor:
        """Integers from 0. It is not a constant, so ``count`` may follow the batch size."""
        if self.opset < 11:
            line = self.constant(np.arange(count, dtype=np.int64))
        else:
            line = self.node("Range", start=0, limit=count, delta=1, shaped=[count])
        return self.reshape(line, (count,) + (1,) * trailing_axes)

    def slice(self, x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        """With bounds as in Python."""
        taken = slice(start, stop, step)
        if x.value is not None:
            return self.constant(x.value[(slice(None),) * (axis % x.ndim) + (taken,)], name=x.name)
        shape = list(x.shape)
        shape[axis] = len(range(shape[axis])[taken])
        steps = None if step == 1 else [step]
        return self.node(
            "Slice", x, starts=[start], ends=[stop], axes=[axis % x.ndim], steps=steps, shaped=shape
        )

    def flip(self, x: Tensor, axis: int) -> Tensor:
        return self.slice(x, axis, -1, -TO_THE_END, -1)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        values = [x.value for x in parts if x.value is not None]
        if len(values) == len(parts):
            return self.constant(np.concatenate(values, axis), name=parts[0].name)
        shape = None
        if all(x.known_shape is not None for x in parts):
            shape = list(parts[0].shape)
            shape[axis] = sum(x.shape[axis] for x in parts)
        return self.node("Concat", *parts, axis=axis, shaped=shape)

    def pad(self, x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
        if not any((*before, *after)):
            return x
        shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
        fill: dict[str, Any] = (
            {"value" if self.opset < 11 else "constant_value": float(value)} if value else {}
        )
        return self.node("Pad", x, pads=[*before, *after], shaped=shape, **fill)

    def take(self, x: Tensor, indices: ArrayLike, axis: int) -> Tensor:
        table = self.constant(indices, np.int64)
        shape = x.shape[:axis] + table.shape + x.shape[axis + 1 :]
        return self.node("Gather", x, table, axis=axis, shaped=shape)

    def reduce(self, op_type: str, x: Tensor, axes: Iterable[int], keep_dims: bool = True) -> Tensor:
        axes = sorted({axis % x.ndim for axis in axes})
        if not axes:
            return x
        kept: Shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        shape = kept if keep_dims else [size for axis, size in enumerate(kept) if axis not in axes]
        return self.node(op_type, x, axes=axes, keepdims=int(keep_dims), shaped=shape)


@dataclass
class Graph:
    builder: Builder
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    sizes: dict[str, Sequence[int | str]] = field(default_factory=dict)
    """The shapes of those inputs and outputs that follow the batch size."""

    def nodes(self) -> list[Node]:
        return nodes_behind(self.outputs.values())
