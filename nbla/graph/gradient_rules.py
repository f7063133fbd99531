"""Users' own gradient rules for `nbla.grad`."""

from collections.abc import Callable
from typing import Any

from nbla._core import OpType

registry: dict[str, Callable[..., Any]] = {}


def register(func_name: str, func: Callable[..., Any]) -> None:
    """Make ``func`` the rule that `nbla.grad` uses for functions whose type name is ``func_name``.

    It is called as ``func(grad_inputs, inputs, input_shapes, outputs, output_shapes, **arguments)``, where
    ``grad_inputs`` are the gradients of the outputs, and returns a Variable or None for each input.
    """
    registry[func_name] = func


def show_registry() -> None:
    """Print the type name of every function that `nbla.grad` has a rule for."""
    built_in = [op.name for op in OpType.all() if op.differentiable and not op.internal]
    print("\n".join(sorted({*built_in, *registry})))
