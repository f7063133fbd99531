from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nbla._core import NdArray, Variable, is_number
from nbla.functions import bases
from nbla.functions._arguments import require_tensors
from nbla.graph.marks import own_constant
from nbla.graph.types import Tensor

__all__ = [
    "clip_by_value",
    "gather_nd",
    "linspace",
    "meshgrid",
    "scatter_add",
    "scatter_nd",
    "tile",
]


def _index_tensor(indices: Tensor | ArrayLike) -> Tensor:
    return (
        indices
        if isinstance(indices, Tensor)
        else own_constant(Variable.from_numpy_array(np.asarray(indices)))
    )


def clip_by_value(x: Tensor, min: Tensor | float, max: Tensor | float) -> Any:
    """``minimum(maximum(x, min), max)``, so ``max`` wins where the bounds cross.

    Each bound is a number, or an array that broadcasts against ``x``. At a bound, ``x`` gets no gradient.
    """
    for name, bound in (("min", min), ("max", max)):
        if not (isinstance(bound, Tensor) or is_number(bound)):
            raise TypeError(
                f"clip_by_value: {name} must be a number, a Variable or an NdArray, "
                f"got {type(bound).__name__}"
            )
    x = bases.maximum2(x, min) if isinstance(min, Variable | NdArray) else bases.maximum_scalar(x, min)
    return bases.minimum2(x, max) if isinstance(max, Variable | NdArray) else bases.minimum_scalar(x, max)


def tile(x: Tensor, reps: int | Sequence[int]) -> Any:
    """Repeat the whole of ``x``, ``reps[i]`` times along each of its last axes.

    If ``reps`` is longer than the rank of ``x``, the result has new leading axes.
    """
    return bases.tile(x, reps)


def linspace(start: float, stop: float, num: int) -> Any:
    """``num`` evenly spaced values, from ``start`` to ``stop``."""
    return bases.linspace(start, stop, num)


def meshgrid(*x: Tensor, ij_indexing: bool = False) -> Any:
    """For each of some vectors, an array that holds its value at every point of the grid that they span.

    Vectors of sizes ``(a, b, c, ...)`` give arrays of shape ``(b, a, c, ...)``, as x and y lie in an image,
    or ``(a, b, c, ...)`` with ``ij_indexing``.
    """
    return bases.meshgrid(*x, ij_indexing=ij_indexing)


def gather_nd(data: Tensor, indices: Tensor | ArrayLike) -> Any:
    """``data[indices[0], indices[1], ...]``. Negative indices count from the end.

    Args:
        indices: Shape ``(m, *points)``: coordinates along the first ``m`` axes of ``data``.

    Returns:
        Shape ``(*points, *data.shape[m:])``.
    """
    return bases.gather_nd(data, _index_tensor(indices))


def scatter_nd(
    data: Tensor,
    indices: Tensor | ArrayLike,
    shape: Sequence[int] | None = None,
    out: Tensor | None = None,
    add: bool = False,
) -> Any:
    """``y[indices[0], indices[1], ...] = data``. Where an index repeats, the last one wins.

    Args:
        data: Shape ``(*points, *y.shape[m:])``.
        indices: Shape ``(m, *points)``. Negative indices count from the end.
        shape: Start from zeros of this shape.
        out: Start from this array instead. The result is written into it too.
        add: Add each entry of ``data`` to what is there.
    """
    if (shape is None) == (out is None):
        raise TypeError("scatter_nd: give either shape or out, and not both")
    if out is not None:
        require_tensors("scatter_nd", out=out)
    return bases.scatter_nd(data, _index_tensor(indices), out, shape, add)


def scatter_add(x0: Tensor, indices: Tensor, x1: Tensor, axis: int | None = None) -> Any:
    """Add elements of ``x1`` to a copy of ``x0``. For axis 0: ``y[indices[i, j], j] += x1[i, j]``.

    Args:
        indices: From 0 to ``x0.shape[axis] - 1``. It has the rank of the others, and is no larger than
            ``x1`` on any axis, nor than ``x0`` on any but ``axis``.
        axis: By default 0.
    """
    return bases.scatter_add(x0, indices, x1, axis)
