from typing import Any

from nbla import function_bases as bases
from nbla._types import Axes, Tensor

__all__ = ["mean", "sum"]


def sum(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The sum over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1."""
    return bases.sum(x, axis, keepdims)


def mean(x: Tensor, axis: Axes | None = None, keepdims: bool = False) -> Any:
    """The mean over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1."""
    return bases.mean(x, axis, keepdims)
