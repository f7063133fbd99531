"""What NumPy's functions do with a Variable or an NdArray: they give the right value, or raise.

NumPy would take either for a single object, so that ``np.argmax(v)`` would be 0. In a list they stay objects,
since programs add up their losses with ``np.sum(list_of_variables)``.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nbla import functions as F
from nbla.graph.types import Tensor
from nbla.graph.values import values_of

_REMEDY = (
    "np.asarray(x, dtype) gives its values, Variable.d and NdArray.data show them, "
    "and nbla.functions builds graphs."
)

_COUNTERPARTS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else np.size(np.broadcast_to(0, a.shape), axis),
    np.sum: lambda a, axis=None, *, keepdims=False: F.sum(a, axis, keepdims),
    np.mean: lambda a, axis=None, *, keepdims=False: F.mean(a, axis, keepdims),
}


def _refuse(name: str) -> NoReturn:
    raise TypeError(f"{name} takes no Variable or NdArray. {_REMEDY}")


def call(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Serves ``__array_function__``."""
    if function not in _COUNTERPARTS:
        _refuse(f"{function.__module__}.{function.__name__}")
    return _COUNTERPARTS[function](*arguments, **keywords)


class _NoValues:
    """The element of ``np.asarray(v)``. No arithmetic works on it."""

    def __repr__(self) -> str:
        return f"<a Variable or an NdArray is no NumPy array. {_REMEDY}>"

    def __bool__(self) -> NoReturn:
        _refuse("numpy.asarray")


def as_array(tensor: Tensor, dtype: DTypeLike | None, copy: bool | None) -> NDArray[Any]:
    """Serves ``__array__``: the values, if a copy or a dtype is asked for.

    NumPy calls it in the same way for a plain ``np.asarray(v)`` and for an item of a list, so that call can
    neither give values nor be refused. Given an object array without axes, NumPy takes the item itself.
    """
    wants_objects = dtype is not None and np.dtype(dtype) == object
    if not wants_objects and (copy or dtype is not None):
        if copy is False:
            raise ValueError(f"numpy.asarray cannot avoid a copy of a Variable or an NdArray. {_REMEDY}")
        return np.array(values_of(tensor, "numpy.array"), dtype)
    holder = np.empty((), object)
    holder[()] = tensor if wants_objects else _NoValues()
    return holder
