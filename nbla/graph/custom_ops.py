"""The Python functions of ops that extension modules register."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from nbla._core import OpType


def function(op: OpType, defaults: Mapping[str, Any]) -> Callable[..., Any]:
    """A function of the op's inputs and then its arguments, which works as those of `nbla.functions` do."""
    kind = Parameter.POSITIONAL_OR_KEYWORD
    inputs = [Parameter(name, kind) for name in op.input_names]
    signature = Signature([*inputs, *(Parameter(name, kind, default=x) for name, x in defaults.items())])

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{op.name}: {error}") from None
        bound.apply_defaults()
        return op.call(bound.args[: len(inputs)], bound.args[len(inputs) :])

    call.__name__ = call.__qualname__ = op.name
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call
