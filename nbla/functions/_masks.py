"""Tells a mask of booleans from one that is added to scores.

Comparisons give float32, and so do the functions that move booleans, so it takes their origin to tell.
"""

import re
from typing import Any

import numpy as np

from nbla._core import Function, NdArray, Variable, current_capture
from nbla.functions import bases
from nbla.graph.marks import MASK, tagged
from nbla.graph.types import Tensor, data_of

_GIVES_BOOLEANS = re.compile(r"(Equal|NotEqual|(Greater|Less)(Equal)?|Logical(And|Or|Xor|Not))(Scalar)?")

_MOVES = "Reshape Broadcast Slice Split Transpose Tile Trilu Identity Flip Gather GatherNd Pad RSubScalar"
_KEEPS_BOOLEANS = {
    **dict.fromkeys(_MOVES.split(), slice(1)),
    **dict.fromkeys(("Concatenate", "Stack", "Mul2", "Minimum2", "Maximum2"), slice(None)),
    "Where": slice(1, None),
}
"""The functions whose result holds only zeros and ones if these of their inputs do."""


def _parent(x: Tensor) -> Function | None:
    return x.parent if isinstance(x, Variable) else None


def _is_made_boolean(x: Tensor) -> bool:
    parent = _parent(x)
    is_compared = parent is not None and bool(_GIVES_BOOLEANS.fullmatch(parent.name))
    return x._is_condition or is_compared or x.dtype == np.bool_


def _keeps_booleans(function: Function) -> bool:
    if function.name == "RSubScalar":
        return bool(function.arguments["val"] == 1)
    return function.name in _KEEPS_BOOLEANS


def _origin(mask: Tensor) -> tuple[list[Tensor], set[float]]:
    """The variables that its elements come from, and the numbers that functions put among them."""
    sources: list[Tensor] = []
    numbers: set[float] = set()
    pending, seen = [mask], set()
    while pending:
        x = pending.pop()
        parent = _parent(x)
        if parent is not None and parent.name == "Constant":
            numbers.add(parent.arguments["val"])
        elif parent is None or _is_made_boolean(x) or not _keeps_booleans(parent):
            sources.append(x)
        elif parent not in seen:
            seen.add(parent)
            pending += parent.inputs[_KEEPS_BOOLEANS[parent.name]]
            if parent.name in ("Trilu", "Pad"):
                numbers.add(parent.arguments.get("constant_value", 0))
    return sources, numbers


def is_boolean(x: Tensor) -> bool:
    """Whether it is made of booleans, and of no constants but 0 and 1."""
    sources, numbers = _origin(x)
    return bool(sources) and numbers <= {0, 1} and all(map(_is_made_boolean, sources))


def _has_values(x: Tensor) -> bool:
    """A graph that is being captured must not come to depend on its variables' values."""
    may_be_read = isinstance(x, NdArray) or current_capture() is None
    return may_be_read and data_of(x)._state in ("stored", "zeroing")


def _looks_boolean(mask: Tensor) -> bool:
    """Whether it holds zeros and ones and nothing else, as far as that is known before it is computed."""
    sources, numbers = ([mask], set()) if _has_values(mask) else _origin(mask)
    for x in sources:
        if _is_made_boolean(x):
            numbers |= {0, 1}
        elif _has_values(x):
            values = data_of(x).get_data("r")
            ones = np.count_nonzero(values == 1)
            if np.count_nonzero(values) != ones:
                return False
            numbers |= {number for number, count in ((0, values.size - ones), (1, ones)) if count}
        else:
            return False
    return numbers == {0, 1}


def as_addend(mask: Tensor, caller: str) -> Any:
    """What is added to the scores. Of booleans, log(1) = 0 keeps a key and log(0) = -inf excludes it."""
    if is_boolean(mask):
        addend = tagged(bases.log(mask), MASK)
        return addend if isinstance(addend, NdArray) else addend.apply(need_grad=False)
    is_trained = isinstance(mask, Variable) and mask.need_grad
    if not is_trained and _looks_boolean(mask):
        raise ValueError(
            f"{caller}: mask holds zeros and ones, which would be added to the scores. To keep the keys "
            "where it is 1, pass mask > 0."
        )
    return mask
