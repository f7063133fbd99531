"""Gradient graphs that hold for every size of a captured program.

Gradient rules are written in C++, where sizes are plain numbers. So the graph gets a Pullback in place of
what a rule would emit, and the rule is applied when the model is given its sizes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from nbla import _core
from nbla._core import Function, OpType, Variable
from nbla.functions.bases import constant
from nbla.graph.capture import Capture

_PULLBACK = OpType("Pullback")
_RANDOM = {op.name for op in OpType.all() if op.random}


def _numbers(function: Function) -> Iterator[Any]:
    """Its arguments. A list, and the bytes of a text, come after their count."""
    for argument in function.arguments.values():
        items = list(argument.encode()) if isinstance(argument, str) else argument
        yield from (len(items), *items) if isinstance(items, Sequence) else (items,)


def _draws(function: Function) -> bool:
    if function.name in ("RNN", "GRU", "LSTM"):
        return bool(function.arguments["training"] and function.arguments["dropout"])
    return function.name in _RANDOM


def _sized(gradient: Variable, x: Variable) -> Any:
    """Where nothing flowed into ``x``, the core has made zeros with the shape of the example."""
    return constant(0, x.shape) if gradient.parent and gradient.parent.name == "Constant" else gradient


def _pull_back(function: Function, gradients: list[Variable]) -> list[Any]:
    inputs = function.all_inputs
    operands = (*function.inputs, *map(_sized, gradients, function.outputs))
    call = function.name, list(_numbers(function)), [int(x is not None) for x in inputs]
    return [
        _PULLBACK.call(operands, (*call, index)) if x.need_grad else None
        for index, x in enumerate(inputs)
        if x is not None
    ]


def gradient_for_any_size(
    capture: Capture, outputs: list[Variable], seeds: list[Variable], inputs: list[Variable]
) -> list[Variable] | None:
    """None if a function cannot be computed again, since it draws random numbers or updates some state."""
    functions = _core.ancestors(outputs)
    names = {function.name for function in functions}
    if _PULLBACK.name in names:
        raise RuntimeError("nn.grad of a gradient needs fixed sizes; pass batch_size=")
    if any(map(_draws, functions)):
        return None
    # A Pullback cannot tell which factors of a product were made inactive.
    if "MulN" in names or [seed.shape for seed in seeds] != [y.shape for y in outputs]:
        return None
    earlier = set(_core.ancestors([*outputs, *seeds]))
    try:
        gradients = _core.gradient(outputs, seeds, inputs, dict.fromkeys(names, _pull_back))
    except RuntimeError:
        return None
    # The rest are sums and copies.
    capture.follow(function for function in _core.ancestors(gradients) if function not in earlier)
    return list(map(_sized, gradients, inputs))
