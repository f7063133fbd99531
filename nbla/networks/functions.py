"""``Function`` messages: their arguments, and applying them to variables."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

from nbla._core import OpType, Variable
from nbla.formats import FormatError, Message, messages
from nbla.functions import across_ranks, bases, sync_batch_normalization
from nbla.graph.optional_inputs import with_absent

# A message cannot tell a zero from a field that was left out, by hand or by a version that lacked it.
# These arguments make no sense when zero or empty, so they then take the function's default.
_NEVER_ZERO = {"pad", "stride", "dilation", "output_padding", "group", "multiplier", "divisor", "beta"}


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
    """The further ops that a file can name for nbla alone: those that work in other dtypes than float32."""
    return {op.name: op for op in OpType.all() if op.internal and op.name.startswith("Typed")}


def _updatable(statistic: Variable) -> Any:
    """A running statistic whose updates reach the stored parameter.

    nnabla 1.39 writes batch normalisation over several axes with a Transpose and a Reshape of each statistic,
    so an update would reach only that copy. A view of the parameter takes its place.
    """
    reshape = statistic.parent
    transpose = reshape.inputs[0].parent if reshape and reshape.name == "Reshape" else None
    if transpose is None or transpose.name != "Transpose":
        return statistic
    stored = transpose.inputs[0]
    long_axes = [axis % stored.ndim for axis in transpose.arguments["axes"] if stored.shape[axis] > 1]
    if stored.parent or long_axes != sorted(long_axes):
        return statistic
    return bases.reshape(stored, statistic.shape, inplace=True)


@functools.cache
def _needs_stating(kind: str) -> str | None:
    """An argument of this type of function whose default is not what an empty message gives."""
    if kind == "Sign":  # nnabla 1.39's ONNX importer leaves its block out, and means alpha = 0.
        return None
    if op := extension_ops().get(kind):
        return next(iter(op.argument_names), None)
    if op := portable_ops().get(kind):
        parameters = inspect.signature(getattr(bases, op.function_name)).parameters
        for name, zero in Arguments(messages.Function(type=kind)).items():
            takes_default = name in _NEVER_ZERO or isinstance(zero, str)
            if name in op.argument_names and not takes_default and parameters[name].default != 0:
                return name
    return None


def require_arguments(function: Message) -> None:
    """Refuse a function without its block of arguments, unless zeros are its defaults."""
    block = _argument_fields(function.DESCRIPTOR).get(f"{function.type}Parameter")
    if block and not function.HasField(block) and (argument := _needs_stating(function.type)):
        cause = f"{function.type} needs its block {block} with the argument {argument}"
        raise FormatError(f"function {function.name!r}: {cause}")


def apply(function: Message, inputs: Sequence[Variable], arguments: dict[str, Any]) -> list[Variable]:
    """The outputs of a function for ``inputs``. ``arguments`` stand in for those of the message."""
    if op := extension_ops().get(function.type):
        if len(function.output) != 1:
            raise ValueError(f"{function.type} gives 1 output, but {len(function.output)} are listed")
        return [op.call(tuple(inputs), tuple(arguments[name] for name in op.argument_names))]
    op = portable_ops().get(function.type)
    if op is None:
        raise ValueError(f"there is no function of the type {function.type!r}")
    call = getattr(bases, op.function_name)
    given = with_absent(function.type, inputs, arguments)
    if function.type == "BatchNormalization" and arguments["batch_stat"]:
        given[3:] = [statistic and _updatable(statistic) for statistic in given[3:]]
    while given and given[-1] is None:
        given.pop()
    if len(given) > len(op.input_names) and call.__kwdefaults__ is None:  # Not variadic.
        raise ValueError(f"{function.type} takes the inputs {op.input_names}, got {len(inputs)} inputs")
    keywords = {
        name: arguments[name]
        for name in op.argument_names
        if arguments[name] or not (name in _NEVER_ZERO or isinstance(arguments[name], str))
    }
    if function.type == "SyncBatchNormalization" and across_ranks.shared is not None:
        call = sync_batch_normalization
        keywords |= {"comm": across_ranks.shared, "output_stat": len(function.output) > 1}
    # Split must give all its parts, or a larger batch could lose some unnoticed.
    result = call(*given, **keywords, n_outputs=-1 if function.type == "Split" else len(function.output))
    outputs = list(result) if isinstance(result, tuple) else [result]
    if len(outputs) != len(function.output):
        raise ValueError(
            f"{function.type} gives {len(outputs)} outputs, but {len(function.output)} are listed"
        )
    return outputs
