"""Errors for inputs that an op cannot take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import operator_of
from nbla.onnx._import.tensor import Tensor

# The number of axes of each input, where the op's specification fixes it.
_RANKS: dict[str, tuple[int | None, ...]] = {
    "DepthToSpace": (4,),
    "GRU": (3, 3, 3, 2, 1, 3),
    "Gemm": (None, 2),
    "LSTM": (3, 3, 3, 2, 1, 3, 3, 2),
    "MaxRoiPool": (4, 2),
    "NonMaxSuppression": (3, 3),
    "RNN": (3, 3, 3, 2, 1, 3),
    "RoiAlign": (4, 2, 1),
    "SpaceToDepth": (4,),
}

# What Python itself says when a converter meets more or fewer sizes than the op allows.
_MISCOUNT = re.compile(r"values to unpack|zip\(\) argument|empty sequence|argument is empty|not in list")


def check_ranks(node: Node, inputs: Sequence[Any]) -> None:
    for place, (x, rank) in enumerate(zip(inputs, _RANKS.get(node.op, ()), strict=False)):
        if isinstance(x, Tensor) and rank not in (None, x.ndim):
            name = operator_of(node).schema.inputs[place].name
            raise ValueError(f"its input {name} must have {rank} axes, got shape {x.shape}")


def explanation(error: Exception, inputs: Sequence[Any]) -> str:
    """The message of a converter's error; or, if that speaks only of Python, the inputs that caused it."""
    is_miscount = isinstance(error, ValueError) and error.__cause__ is None and _MISCOUNT.search(str(error))
    if is_miscount or isinstance(error, LookupError | AttributeError | ZeroDivisionError):
        return f"the inputs {list(inputs)} do not fit the op, its attributes or each other"
    return str(error)
