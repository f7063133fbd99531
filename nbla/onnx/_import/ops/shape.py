"""Ops that rearrange elements in a way that shapes alone decide."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import nbla.functions as F
from nbla.graph.sizes import Size, broadcast_shapes, choose, example, maximum, minimum, one_if_equal
from nbla.onnx._import import movement
from nbla.onnx._import.arithmetic import where
from nbla.onnx._import.dtypes import NARROW_FLOATS
from nbla.onnx._import.movement import broadcast, concatenate, cut, gather, reshape
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import converter
from nbla.onnx._import.shapes import always_equal, always_same, any_free
from nbla.onnx._import.tensor import Constant, Integers, Operand, Tensor, count_up, integers, scalar


def _distinct_axes(x: Tensor, axes: Sequence[int], extra: int = 0) -> list[int]:
    result = [x.axis(axis, extra) for axis in axes]
    if len(set(result)) != len(result):
        raise ValueError(f"an axis is named twice in {list(axes)}")
    return result


@converter("Identity")
def identity(x: Any) -> Any:
    return x


def _unless_zero(size: int, x: Tensor, axis: int) -> int:
    """Zero stands for the size that ``x`` has on the same axis."""
    if isinstance(size, Size) and axis < x.ndim:
        return choose(one_if_equal(size, 0), x.shape[axis], size)
    return x.shape[x.axis(axis)] if size == 0 else size


@converter("Reshape", since=5)
def reshape_to(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    given = integers(shape)
    sizes = list(given) if allowzero else [_unless_zero(n, x, axis) for axis, n in enumerate(given)]
    open_axes = [axis for axis, n in enumerate(sizes) if n < 0 and n == -1]
    if len(open_axes) == 1 and example(known := -math.prod(sizes)) != 0:
        sizes[open_axes[0]] = x.size // known
    # At other sizes than the example's, the op checks the count.
    if any(example(n) < 0 for n in sizes) or example(math.prod(sizes)) != example(x.size):
        raise ValueError(f"shape {x.shape} cannot be made {given}")
    return reshape(x, sizes)


@converter("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else x.axis(axis)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    if axes is None:
        return reshape(x, [size for size in x.shape if size != 1])
    gone = [x.axis(axis) for axis in integers(axes)]
    if any(x.shape[axis] != 1 for axis in gone):
        raise ValueError(f"the axes {gone} of shape {x.shape} do not all have size 1")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])


@converter("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    given, shape = integers(axes), list(x.shape)
    for axis in sorted(_distinct_axes(x, given, extra=len(given))):
        shape.insert(axis, 1)
    return reshape(x, shape)


@converter("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    axes = list(reversed(range(x.ndim))) if perm is None else _distinct_axes(x, perm)
    if len(axes) != x.ndim:
        raise ValueError(f"perm must name each axis of shape {x.shape}, got {perm}")
    return movement.transpose(x, axes)


@converter("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    given = integers(shape)
    sizes = broadcast_shapes(x.shape, given)
    for n, size in zip(reversed(given), reversed(sizes), strict=False):  # The op checks only the shape of x.
        if not one_if_equal(n, size) + one_if_equal(n, 1):
            raise ValueError(f"shape {x.shape} cannot be expanded to {given}")
    return broadcast(x, sizes)


@converter("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = integers(repeats)
    if len(counts) != x.ndim or any(count < 0 for count in counts):
        raise ValueError(f"repeats must have a count for each axis of shape {x.shape}, got {counts}")
    for axis, count in enumerate(counts):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if not always_equal(count, 1):
            copies = broadcast(reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
            x = reshape(copies, (*before, count * size, *after))
    return x


@converter("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return concatenate(parts, next((x for x in parts if example(x.size)), parts[0]).axis(axis))


def split_into(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if any(size < 0 for size in sizes) or sum(sizes) != x.shape[axis]:
        raise ValueError(f"axis {axis} of shape {x.shape} cannot be split into {list(sizes)}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [cut(x, {axis: slice(start, stop)}) for start, stop in bounds]


@converter("Split", since=2)
def split_evenly_or_by_sizes(
    x: Tensor, split: Integers | None = None, *, axis: int, num_outputs: int | None = None, node: Node
) -> tuple[Tensor, ...]:
    axis, count = x.axis(axis), len(node.outputs)
    part = -(-x.shape[axis] // count)
    sizes = integers(split or []) or [
        maximum(minimum(part, x.shape[axis] - i * part), 0) for i in range(count)
    ]
    if len(sizes) != count or num_outputs not in (None, count):
        raise ValueError(f"it has {count} outputs, but asks for {num_outputs or len(sizes)} parts")
    return tuple(split_into(x, sizes, axis))


@converter("Slice")
def slice_axes(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts = integers(starts)
    chosen = _distinct_axes(x, range(len(firsts)) if axes is None else integers(axes))
    strides = [1] * len(firsts) if steps is None else integers(steps)
    # Unlike Python, ONNX moves a start that lies before the axis onto its first element when it steps back.
    slices = {
        axis: slice(maximum(first, -x.shape[axis]) if step < 0 else first, last, step)
        for axis, first, last, step in zip(chosen, firsts, integers(ends), strides, strict=True)
    }
    return cut(x, slices)


@converter("Pad", since=2)
def pad(
    x: Tensor,
    pads: Integers,
    value: Operand | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    chosen, amounts = _distinct_axes(x, range(x.ndim) if axes is None else integers(axes)), integers(pads)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"pads must have two entries for each of {len(chosen)} axes, got {amounts}")
    sides = {axis: (amounts[i], amounts[i + len(chosen)]) for i, axis in enumerate(chosen)}
    widths = [sides.get(axis, (0, 0)) for axis in range(x.ndim)]
    filler = value if isinstance(value, Tensor) else Constant(value or 0, x.dtype)
    if mode == "constant":
        return movement.pad(x, widths, filler)
    x = movement.pad(x, [(minimum(before, 0), minimum(after, 0)) for before, after in widths], filler)
    widths = [(maximum(before, 0), maximum(after, 0)) for before, after in widths]
    padded = [axis for axis in range(x.ndim) if not always_same(widths[axis], (0, 0))]
    if padded and not x.is_empty and x.dtype in NARROW_FLOATS and mode != "wrap":
        flat = [width for pair in widths[padded[0] :] for width in pair]
        return Tensor(x.dtype, F.pad(x.variable, flat, "repeat" if mode == "edge" else mode))
    for axis in padded:
        x = gather(x, Constant(np.pad(np.arange(int(x.shape[axis])), [*map(int, widths[axis])], mode)), axis)
    return x


@converter("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, channels, height, width), n = x.shape, blocksize
    if mode == "DCR":
        blocks = movement.transpose(
            reshape(x, (batch, n, n, channels // n**2, height, width)), (0, 3, 4, 1, 5, 2)
        )
    else:
        blocks = movement.transpose(
            reshape(x, (batch, channels // n**2, n, n, height, width)), (0, 1, 4, 2, 5, 3)
        )
    return reshape(blocks, (batch, channels // n**2, height * n, width * n))


@converter("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, channels, height, width), n = x.shape, blocksize
    blocks = reshape(x, (batch, channels, height // n, n, width // n, n))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(movement.transpose(blocks, order), (batch, channels * n**2, height // n, width // n))


def diagonal_numbers(rows: int, columns: int) -> Tensor:
    """For each element of a matrix, its column less its row."""
    if any_free((rows, columns)):
        return count_up(columns) - reshape(count_up(rows), (rows, 1))
    return Constant(np.arange(columns) - np.arange(rows)[:, None])


@converter("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals = diagonal_numbers(rows, columns)
    bound = 0 if k is None else scalar(k) if k.array is not None else reshape(k, ())
    return where(diagonals >= bound if upper else diagonals <= bound, x, 0)
