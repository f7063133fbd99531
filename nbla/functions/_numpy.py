"""Functions that NumPy has and nnabla lacks, with NumPy's names and arguments."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbla._core import OpType, as_integer
from nbla.functions import bases
from nbla.functions._arguments import require_tensors
from nbla.graph.types import Tensor

__all__ = ["argmax", "argmin", "cast", "tril", "triu"]

_TYPED_CAST = OpType("TypedCast")
_TYPED_REDUCE = OpType("TypedReduce")


def cast(x: Tensor, dtype: DTypeLike) -> Any:
    """The elements as ``dtype``. Floats become integers by rounding towards zero.

    A gradient passes only a cast to floats. Arithmetic on the result is in float32, as on any array.

    Args:
        dtype: One of NumPy's, or ``"bfloat16"`` for float32 values that are rounded to it.
    """
    require_tensors("cast", x=x)
    if isinstance(dtype, str) and dtype == "bfloat16":
        return _TYPED_CAST.call((x,), (dtype,))
    wanted = None if dtype is None else np.dtype(dtype)
    if wanted is None or wanted.kind not in "biuf" or wanted.itemsize > 8:
        raise TypeError(f"cast: dtype must be of booleans, integers or floats of up to 64 bits, got {wanted}")
    return _TYPED_CAST.call((x,), (wanted.name,))


def _exact_extremes(x: Tensor, axis: int | None, combine: str) -> Any:
    """Largest where ``x`` has its extreme, or NaN. It serves dtypes that float32 would round."""
    before, along = ((), x.size) if axis is None else (x.shape[:axis], x.shape[axis])
    after = () if axis is None else x.shape[axis:][1:]
    rows = bases.reshape(x, (math.prod(before), along, math.prod(after)))
    extremes = _TYPED_REDUCE.call((rows,), (x.dtype.name, combine, False))
    return bases.reshape(bases.equal(rows, extremes) + 2 * bases.not_equal(rows, rows), x.shape)


def _position(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Any:
    require_tensors(name, x=x)
    if axis is not None:
        axis = as_integer(axis, f"{name}: axis")
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(f"{name}: axis {axis} is out of range for shape {x.shape}")
    search = bases.max if name == "argmax" else bases.min
    if not np.can_cast(x.dtype, np.float32):
        x, search = _exact_extremes(x, axis, "Maximum2" if name == "argmax" else "Minimum2"), bases.max
    return cast(search(x, axis, keepdims, only_index=True), np.int64)


def argmax(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
    """The position of the first largest element along ``axis``, as int64; by default, in the flattened array.

    NaN is the largest. With ``keepdims`` the axis stays, with size 1.
    """
    return _position("argmax", x, axis, keepdims)


def argmin(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Any:
    """The position of the first smallest element, or of the first NaN. In all else it is like `argmax`."""
    return _position("argmin", x, axis, keepdims)


def tril(x: Tensor, k: int = 0) -> Any:
    """The lower triangle of each matrix: zero where ``column - row > k``."""
    return bases.trilu(x, k, upper=False)


def triu(x: Tensor, k: int = 0) -> Any:
    """The upper triangle of each matrix: zero where ``column - row < k``."""
    return bases.trilu(x, k, upper=True)
