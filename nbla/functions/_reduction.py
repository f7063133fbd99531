from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla._core import NdArray, Variable, is_number
from nbla.functions import bases
from nbla.functions._arguments import require_tensors
from nbla.graph.sizes import Size
from nbla.graph.types import Axes, Tensor

__all__ = ["clip_by_norm", "dot", "max", "mean", "min", "norm", "prod", "reduce", "sort", "sum"]


def sum(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The sum over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1."""
    return bases.sum(x, axis, keepdims)


def mean(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The mean over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1."""
    return bases.mean(x, axis, keepdims)


def prod(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The product over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1."""
    return bases.prod(x, axis, keepdims)


def max(
    x: Tensor,
    axis: Axes | None = None,
    keepdims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    """The largest element over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1.

    NaN wins over any number. Of equal elements the first wins, and gets the whole gradient.

    Args:
        with_index: Return its position as well, counted through the reduced axes as if they were one.
        only_index: Return the position alone.
    """
    return bases.max(x, axis, keepdims, with_index, only_index)


def min(
    x: Tensor,
    axis: Axes | None = None,
    keepdims: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Any:
    """The smallest element over ``axis``, by default all axes. In all else it is like `max`."""
    return bases.min(x, axis, keepdims, with_index, only_index)


def norm(x: Tensor, p: float | None = None, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """``sum(abs(x) ** p) ** (1 / p)`` over ``axis``, by default all axes.

    Args:
        p: At least 1, and by default 2. Infinity gives the largest absolute value.
        keepdims: Keep the reduced axes, with size 1.
    """
    return bases.norm(x, p, axis, keepdims)


def reduce(x: Tensor, op: str = "sum") -> Any:
    """The ``"sum"`` or the ``"mean"`` of all elements, as a scalar."""
    if op not in ("sum", "mean"):
        raise ValueError(f"reduce: op must be 'sum' or 'mean', got {op!r}")
    return bases.reduce_sum(x) if op == "sum" else bases.reduce_mean(x)


def sort(
    x: Tensor, axis: int = -1, reverse: bool = False, with_index: bool = False, only_index: bool = False
) -> Any:
    """Sort along ``axis``. Equal elements keep their order, and NaN counts as larger than any number.

    Args:
        reverse: Put the largest first.
        with_index: Return each element's position in ``x`` as well.
        only_index: Return the positions alone.
    """
    return bases.sort(x, axis, reverse, with_index, only_index)


def clip_by_norm(x: Tensor, clip_norm: Tensor | float, axis: Axes | None = None) -> Any:
    """``x clip_norm / max(norm(x), clip_norm)``: ``x``, shortened to a Euclidean norm of ``clip_norm``.

    Args:
        clip_norm: A positive number, or an array that broadcasts against ``x``.
        axis: The axes that the norm is taken over, by default all.
    """
    length = norm(x, 2, axis, keepdims=True)
    if isinstance(clip_norm, Variable | NdArray):
        return x * (clip_norm / bases.maximum2(length, clip_norm))
    if not clip_norm > 0:
        raise ValueError(f"clip_by_norm: clip_norm must be positive, got {clip_norm}")
    return x / bases.maximum_scalar(length / clip_norm, 1)


def _dot(a: Tensor, b: Tensor) -> Any:
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    inner = b.ndim - 2 if b.ndim > 1 else 0
    if a.shape[-1] != b.shape[inner]:
        raise RuntimeError(
            f"dot: the last axis of a {a.shape} and axis {inner} of b {b.shape} must have one size"
        )
    if b.ndim == 1:
        return bases.reshape(bases.affine(a, bases.reshape(b, (b.size, 1)), None, a.ndim - 1), a.shape[:-1])
    weight = bases.transpose(b, (inner, *range(inner), b.ndim - 1)) if inner else b
    return bases.affine(a, weight, None, a.ndim - 1)


def _product(a: Any, b: Any) -> Any:
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        return np.dot(a, b)
    for tensor, other in ((a, b), (b, a)):
        if is_number(other):
            return tensor * (other if isinstance(other, Size) else float(other))
    require_tensors("dot", a=a, b=b)
    return _dot(a, b)


def dot(a: Tensor | ArrayLike, b: Tensor | ArrayLike, out: Tensor | NDArray[Any] | None = None) -> Any:
    """NumPy's ``dot``: the sum of products over the last axis of ``a`` and the last but one of ``b``.

    A vector ``b`` is summed over its only axis, and a scalar just multiplies. If neither operand is a
    Variable or an NdArray, the result is NumPy's too.

    Args:
        out: A Variable to rewire onto the result, or an array to copy it into. Nothing is then returned.
    """
    result = _product(a, b)
    if out is None:
        return result
    if not isinstance(out, type(result)):
        raise TypeError(
            f"dot: out must be a {type(result).__name__} like the result, got {type(out).__name__}"
        )
    if out.shape != result.shape:
        raise ValueError(f"dot: out must have the result's shape {result.shape}, got {out.shape}")
    if isinstance(out, Variable):
        out.rewire_on(result)
    elif isinstance(out, NdArray):
        out.copy_from(result)
    else:
        out[...] = result
    return None
