"""``Function`` messages: their arguments, and applying them to variables."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from nbla._core import OpType, Variable, complete_call, require_zero_defaults
from nbla.formats import Message, blaming, messages
from nbla.functions import across_ranks, bases, sync_batch_normalization
from nbla.networks import BATCH


class Arguments(MutableMapping[str, Any]):
    """The arguments in a ``Function`` or ``Solver`` message, as Python values. Writes go to the message."""

    def __init__(self, owner: Message) -> None:
        field = _argument_fields(owner.DESCRIPTOR).get(f"{owner.type}Parameter")
        self.message = None if field is None else getattr(owner, field)
        self._fields = {} if field is None else self.message.DESCRIPTOR.fields_by_name  # type: ignore[union-attr]

    def _slot(self, name: str) -> Any:
        value = getattr(self.message, self._fields[name].name)
        return getattr(value, "dim", value)  # A Shape is the list of its sizes.

    def __getitem__(self, name: str) -> Any:
        value = self._slot(name)
        return list(value) if hasattr(value, "extend") else value

    def __setitem__(self, name: str, value: Any) -> None:
        slot = self._slot(name)
        if hasattr(slot, "extend"):
            slot[:] = value
        else:
            setattr(self.message, name, type(slot)(value))

    def __delitem__(self, name: str) -> None:
        raise TypeError(f"the argument {name!r} can be changed, but not removed")

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(dict(self))


@functools.cache
def _argument_fields(descriptor: Any) -> dict[str, str]:
    """The name of the field for each type of arguments: ``affine_param`` for ``AffineParameter``."""
    return {field.message_type.name: field.name for field in descriptor.oneofs_by_name["parameter"].fields}


def set_arguments(owner: Message, values: dict[str, Any]) -> None:
    arguments = Arguments(owner)
    if arguments.message is not None:
        arguments.message.SetInParent()
    arguments.update(values)


@functools.cache
def portable_ops() -> dict[str, OpType]:
    """The ops that a file can name, by their type."""
    return {op.name: op for op in OpType.all() if not op.internal and hasattr(bases, op.function_name)}


@functools.cache
def extension_ops() -> dict[str, OpType]:
    """The internal ops that messages have a place for, so that a file can name them for nbla alone."""
    blocks = _argument_fields(messages.Function.DESCRIPTOR)
    return {op.name: op for op in OpType.all() if op.internal and f"{op.name}Parameter" in blocks}


def _op_named(kind: str) -> OpType | None:
    return portable_ops().get(kind) or extension_ops().get(kind)


def require_arguments(function: Message) -> None:
    """Refuse a function without its block of arguments, unless zeros are its defaults."""
    block = _argument_fields(function.DESCRIPTOR).get(f"{function.type}Parameter")
    if block and not function.HasField(block) and (op := _op_named(function.type)):
        with blaming(f"function {function.name!r}"):
            require_zero_defaults(op, block)


def apply(
    function: Message,
    inputs: Sequence[Variable],
    written: Mapping[str, Any],
    output_shape: Sequence[int] = (),
    saved_batch_size: int = 1,
    batch_size: int = BATCH,
) -> list[Variable]:
    """The outputs of a function for ``inputs``.

    Args:
        written: Its arguments, as a file has them.
        output_shape: The declared shape of its first output.
    """
    op, listed = _op_named(function.type), len(function.output)
    if op is None:
        raise ValueError(f"there is no function of the type {function.type!r}")
    given, statistics, arguments, batch_axes, count = complete_call(
        op, written, inputs, output_shape, listed, saved_batch_size
    )
    for position, stored in statistics.items():
        given[position] = bases.reshape(stored, given[position].shape, inplace=True)
    for axis in batch_axes:
        arguments["shape"][axis] *= batch_size
    if function.type == "SyncBatchNormalization" and across_ranks.shared is not None:
        keywords: dict[str, Any] = {**arguments, "comm": across_ranks.shared, "output_stat": listed > 1}
        result = sync_batch_normalization(*given, **keywords)
    else:
        result = op.call(tuple(given), tuple(arguments.values()), count)
    outputs = list(result) if isinstance(result, tuple) else [result]
    if len(outputs) != listed:
        raise ValueError(f"{function.type} gives {len(outputs)} outputs, but {listed} are listed")
    return outputs
