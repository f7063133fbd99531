"""Adding nodes in the form that an opset wants them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, defs, helper

from nbla.graph.polynomials import always_less, is_free, one_if_less
from nbla.onnx._export.shapes import broadcast_shapes, common_shape, slice_length, with_size
from nbla.onnx._export.size_tensors import SizeTensors
from nbla.onnx._export.tensor import Ints, Node, Operand, Shape, Tensor, Unsupported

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

    def accepts(self, inputs: Sequence[Tensor | None], keywords: Mapping[str, Any]) -> bool:
        return all(_type_string(x.dtype) in allowed for _, allowed, x in self.typed(inputs)) and all(
            name in self.input_names or (name in self.attributes and not is_free(value))
            for name, value in keywords.items()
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


def _without_ones(shape: Shape) -> list[Any]:
    return [size for size in shape if size != 1]


def _with_plain_numbers(before: Shape, shape: Shape) -> list[int] | None:
    """The argument of a Reshape in which 0 copies a size and -1 infers one, if that says it all."""
    free = [axis for axis, size in enumerate(shape) if is_free(size)]
    copied = [axis for axis in free if len(free) > 1 and before[axis : axis + 1] == (shape[axis],)]
    inferred = len(free) - len(copied)
    # Nothing can be inferred from an array that the other sizes make empty.
    if 0 in shape or inferred > all(always_less(0, shape[axis]) for axis in copied):
        return None
    return [0 if axis in copied else -1 if axis in free else size for axis, size in enumerate(shape)]


class Builder:
    """Makes tensors. The methods that only move elements do so at once for constants."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.origin = ""
        """The name of the function that is being translated."""
        self.sizes = SizeTensors(self)
        self.checks: dict[Any, str] = {}
        """Conditions on the sizes without which some node would be wrong, each with its reason."""

    def require(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise Unsupported(f"{what} needs opset {opset}", opset)

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        if array.dtype == object:
            next(filter(is_free, array.flat)).refuse()
        return Tensor(self, array.dtype, array.shape, value=array, name=name)

    def numbers(self, value: Any, dtype: DTypeLike) -> Tensor:
        """A number or a list of them. It is a constant unless it follows the free sizes."""
        if not is_free(value):
            return self.constant(value, dtype)
        if not isinstance(value, list | tuple):
            return self.cast(self.node("Squeeze", self.sizes.of(value), axes=[0], shaped=()), dtype)
        parts: list[Tensor] = []
        for has_sizes, run in itertools.groupby(value, is_free):
            numbers = list(run)
            parts += map(self.sizes.of, numbers) if has_sizes else [self.constant(numbers, dtype)]
        return self.concatenate([self.cast(part, dtype) for part in parts], 0)

    def _find(self, op_type: str, inputs: Sequence[Tensor | None], keywords: Mapping[str, Any]) -> _Signature:
        for opset in range(self.opset, OPSETS.stop):
            signature = _signature(op_type, opset)
            if signature is not None and signature.accepts(inputs, keywords):
                self.require(opset, f"ONNX's {op_type}")
                return signature
        for value in filter(is_free, keywords.values()):
            self.constant(value)  # It raises, and names the size.
        dtypes = ", ".join(dict.fromkeys(x.dtype.name for x in inputs if x))
        raise Unsupported(f"ONNX has no {op_type} for {dtypes}")

    def nodes(self, op_type: str, count: int, *given: Tensor | None, **keywords: Any) -> list[Tensor]:
        """The ``count`` outputs of a new node.

        A keyword that is not None becomes an attribute or an input, whichever the opset has.
        """
        inputs = list(given)
        keywords = {name: value for name, value in keywords.items() if value is not None}
        signature = self._find(op_type, inputs, keywords)
        for name in [name for name in keywords if name not in signature.attributes]:
            index = signature.input_names.index(name)
            inputs += [None] * (index + 1 - len(inputs))
            inputs[index] = self.numbers(keywords.pop(name), signature.dtype(signature.inputs[index], inputs))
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
        shaped: Ints | None = None,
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
        inputs = [x if isinstance(x, Tensor) else self.numbers(x, dtype) for x in operands]
        if op_type in ("LessOrEqual", "GreaterOrEqual") and self.opset < 12:
            return self.elementwise(op_type.removesuffix("OrEqual"), *inputs) | inputs[0].equals(inputs[1])
        shapes = [x.known_shape for x in inputs if x.known_shape is not None]
        shape = broadcast_shapes(*shapes) if len(shapes) == len(inputs) else None
        return self.node(op_type, *inputs, shaped=shape, **keywords)

    def where(self, condition: Tensor, x_true: Operand, x_false: Operand) -> Tensor:
        return self.elementwise("Where", condition, x_true, x_false)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.elementwise("Clip", x, min=float(low), max=float(high))

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        source = x.made_by("Cast")
        if source and source.dtype.itemsize < x.dtype.itemsize and np.can_cast(source.dtype, x.dtype):
            source.known_shape = x.known_shape if source.known_shape is None else source.known_shape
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

    def reshape(self, x: Tensor, sizes: Iterable[Any]) -> Tensor:
        shape = tuple(sizes)
        if x.known_shape == shape:
            return x
        if x.value is not None and not is_free(shape):
            return self.constant(x.value.reshape(shape), name=x.name)
        if (source := x.made_by("Reshape")) and (source.known_shape or not is_free(shape)):
            return self.reshape(source, shape)
        if (plain := _with_plain_numbers(x.known_shape or (), shape)) is not None:
            return self.node("Reshape", x, shape=plain, shaped=shape)
        if is_free(shape) and x.known_shape and _without_ones(x.shape) == _without_ones(shape):
            dropped, added = ([a for a, size in enumerate(each) if size == 1] for each in (x.shape, shape))
            x = self.node("Squeeze", x, axes=dropped, shaped=_without_ones(shape)) if dropped else x
            return self.unsqueeze(x, *added)
        may_be_zero = [size for size in shape if not always_less(0, size)]
        if self.opset >= 14 or 0 in shape:
            return self.node("Reshape", x, shape=shape, allowzero=1 if may_be_zero else None, shaped=shape)
        if len(may_be_zero) > 1:  # A 0 would copy a size. That is an error, unless another size is 0 too.
            self.checks[one_if_less(0, math.prod(may_be_zero))] = "an empty array needs opset 14"
        return self.node("Reshape", x, shape=shape, shaped=shape)

    def unsqueeze(self, x: Tensor, *axes: int) -> Tensor:
        """``axes`` are those of the result, and not negative."""
        if not axes:
            return x
        shape = None
        if x.known_shape is not None:
            sizes = iter(x.shape)
            shape = [1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))]
        return self.node("Unsqueeze", x, axes=axes, shaped=shape)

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
        if self.opset < 8 and not any(
            is_free(old) and new != 1 for old, new in zip(before, stretched, strict=True)
        ):
            return self.node("Tile", self.reshape(x, before), repeats=stretched, shaped=shape)
        return self.node("Expand", x, shape=stretched, shaped=shape)

    def full(self, shape: Iterable[int], value: float, dtype: DTypeLike = np.float32) -> Tensor:
        return self.broadcast(self.constant(value, dtype), shape)

    def arange(self, count: int, trailing_axes: int = 0) -> Tensor:
        """Integers from 0. A long line takes no room in the file."""
        if self.opset < 11 and not is_free(count):
            line = self.constant(np.arange(count, dtype=np.int64))
        else:
            line = self.node("Range", start=0, limit=count, delta=1, shaped=[count])
        return self.reshape(line, (count,) + (1,) * trailing_axes)

    def slice(self, x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        """With bounds as in Python."""
        if x.value is not None and not is_free([start, stop, step]):
            taken = slice(start, stop, step)
            return self.constant(x.value[(slice(None),) * (axis % x.ndim) + (taken,)], name=x.name)
        shape = with_size(x.shape, axis, slice_length(x.shape[axis], start, stop, step))
        if shape == x.shape and step == 1:
            return x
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
            others = common_shape([x.shape for x in parts])
            shape = with_size(others, axis, sum(x.shape[axis] for x in parts))
        return self.node("Concat", *parts, axis=axis, shaped=shape)

    def pad(self, x: Tensor, before: Ints, after: Ints, value: float = 0) -> Tensor:
        if all(width == 0 for width in (*before, *after)):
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
