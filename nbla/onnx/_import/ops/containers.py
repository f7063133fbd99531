"""Sequences and optionals within a model. They are lists and None, and add nothing to the graph."""

from __future__ import annotations

from typing import Any, Literal

from nbla.onnx._import.dtypes import INT64
from nbla.onnx._import.movement import concatenate, pick, stack
from nbla.onnx._import.ops.shape import split_into
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.tensor import Constant, Tensor, integers, scalar


def _place(sequence: list[Tensor], position: Tensor, past_the_end: bool = False) -> int:
    place, count = scalar(position), len(sequence)
    if not -count <= place < count + past_the_end:
        raise ValueError(f"position {place} is out of range for a sequence of {count}")
    return int(place + count if place < 0 else place)


# A sequence's dtype is that of the tensors that are put into it.
@converter("SequenceEmpty")
def sequence_empty(*, dtype: ElementType = 1) -> list[Tensor]:
    return []


@converter("SequenceConstruct")
def sequence_construct(*items: Tensor) -> list[Tensor]:
    return list(items)


@converter("SequenceLength")
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return Constant(len(sequence), INT64)


@converter("SequenceAt")
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_place(sequence, position)]


@converter("SequenceInsert")
def sequence_insert(sequence: list[Tensor], item: Tensor, position: Tensor | None = None) -> list[Tensor]:
    place = len(sequence) if position is None else _place(sequence, position, past_the_end=True)
    return [*sequence[:place], item, *sequence[place:]]


@converter("SequenceErase")
def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = _place(sequence, position or Constant(-1))
    return [*sequence[:place], *sequence[place + 1 :]]


@converter("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> list[Tensor]:
    axis = x.axis(axis)
    size = x.shape[axis]
    if split is None:
        return split_into(x, [1] * size, axis) if keepdims else [pick(x, axis, i) for i in range(size)]
    if split.ndim:
        return split_into(x, integers(split), axis)
    part = scalar(split)
    return split_into(x, [min(part, size - start) for start in range(0, size, part)], axis)


@converter("ConcatFromSequence")
def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: Literal[0, 1]) -> Tensor:
    if not sequence:
        raise ValueError("the sequence is empty")
    return (stack if new_axis else concatenate)(sequence, sequence[0].axis(axis, extra=new_axis))


# An empty optional is None, whatever its `type`.
@converter("Optional")
def optional(item: Any = None, *, type: Any = None) -> Any:
    return item


@converter("OptionalHasElement")
def optional_has_element(item: Any = None) -> Tensor:
    return Constant(item is not None)


@converter("OptionalGetElement")
def optional_get_element(item: Any) -> Any:
    if item is None:
        raise ValueError("the optional is empty")
    return item
