"""Reading the values of a Variable or an NdArray, which may not have been computed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla._core import Variable, current_capture
from nbla.graph.types import Tensor, data_of

_MOST_PRINTED = 100  # Of more elements, the middle ones are left out.


def _absence(x: Tensor) -> str | None:
    """Why there are no values, if there are none."""
    state = data_of(x)._state
    if state == "unwritten":
        return "not computed yet" if isinstance(x, Variable) and x.parent is not None else "no values yet"
    return "cleared" if state == "cleared" else None


def values_of(x: Tensor, caller: str) -> NDArray[Any]:
    """The values, read-only. Unlike ``.d``, this raises where nothing has been computed or assigned."""
    if isinstance(x, Variable):
        x._restore()
    absence = _absence(x)
    if absence == "not computed yet":
        raise RuntimeError(
            f"{caller}: the variable is not computed yet. Call its forward, or use nn.auto_forward()."
        )
    if absence == "no values yet" and x.size:
        raise RuntimeError(f"{caller}: the {type(x).__name__} has no values yet")
    return data_of(x).get_data("r")


def item(x: Tensor) -> Any:
    if x.size != 1:
        raise ValueError(f"item: there must be one element, got shape {x.shape}")
    return values_of(x, "item").item()


def truth(condition: Tensor) -> bool:
    """Of the result of a comparison, so that ``if loss < best`` and ``max(a, b)`` are right or raise."""
    if condition.size != 1:
        raise ValueError(
            f"a comparison of shape {condition.shape} is neither true nor false. Use any or all."
        )
    if _absence(condition) == "not computed yet":
        raise RuntimeError(
            "the comparison is a step of a graph, and not computed yet. To compare values, use item() or .d."
        )
    return bool(values_of(condition, "bool").item())


def contents_text(x: Tensor) -> str:
    """The dtype and the values, for ``repr``. It runs no function, and disturbs no plan or capture."""
    if data_of(x)._state == "deferred":
        return f"{x.dtype}, not in memory"
    absence = _absence(x)
    if absence or current_capture() is not None:
        return f"{x.dtype}, {absence or 'being captured'}"
    most = min(_MOST_PRINTED, np.get_printoptions()["threshold"])
    text = np.array2string(data_of(x).get_data("r"), threshold=most)
    return f"{x.dtype}\n{text}" if "\n" in text else f"{x.dtype} {text}"
