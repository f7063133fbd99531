"""Functions that NumPy has and nnabla lacks, with NumPy's names and arguments."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbla._core import OpType
from nbla.functions import bases
from nbla.functions._arguments import require_tensors
from nbla.graph.types import Axes, Tensor

__all__ = ["argmax", "argmin", "cast", "tril", "triu"]

_TYPED_CAST = OpType("TypedCast")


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


def argmax(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The position of the first largest element along ``axis``; by default, in the flattened array.

    Elements are compared as float32, and NaN is the largest. With ``keepdims`` the axis stays, with size 1.
    """
    return bases.max(x, axis, keepdims, only_index=True)


def argmin(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The position of the first smallest element, or of the first NaN. In all else it is like `argmax`."""
    return bases.min(x, axis, keepdims, only_index=True)


def tril(x: Tensor, k: int = 0) -> Any:
    """The lower triangle of each matrix: zero where ``column - row > k``."""
    return bases.trilu(x, k, upper=False)


def triu(x: Tensor, k: int = 0) -> Any:
    """The upper triangle of each matrix: zero where ``column - row < k``."""
    return bases.trilu(x, k, upper=True)
