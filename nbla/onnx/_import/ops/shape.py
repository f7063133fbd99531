"""Ops that rearrange elements in a way that shapes alone decide."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import nbla.functions as F
from nbla.onnx._import import movement
from nbla.onnx._import.arithmetic import where
from nbla.onnx._import.dtypes import NARROW_FLOATS
from nbla.onnx._import.movement import broadcast, concatenate, cut, gather, reshape
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import converter
from nbla.onnx._import.tensor import Constant, Integers, Operand, Tensor, integers, scalar


def _distinct_axes(x: Tensor, axes: Sequence[int], extra: int = 0) -> list[int]:
    result = [x.axis(axis, extra) for axis in axes]
    if len(set(result)) != len(result):
        raise ValueError(f"an axis is named twice in {list(axes)}")
    return result


@converter("Identity")
def identity(x: Any) -> Any:
    return x


@converter("Reshape", since=5)
def reshape_to(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    given = integers(shape)
    sizes = [x.shape[x.axis(axis)] if n == 0 and not allowzero else n for axis, n in enumerate(given)]
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise ValueError(f"shape {x.shape} cannot be made {given}")
    return reshape(x, sizes)


@converter("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else x.axis(axis)
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@converter("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    gone = units if axes is None else [x.axis(axis) for axis in integers(axes)]
    if not set(gone) <= set(units):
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
    return broadcast(x, np.broadcast_shapes(x.shape, tuple(integers(shape))))


@converter("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = integers(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"repeats must have a count for each axis of shape {x.shape}, got {counts}")
    for axis, count in enumerate(counts):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if count != 1:
            copies = broadcast(reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
            x = reshape(copies, (*before, count * size, *after))
    return x


@converter("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return concatenate(parts, next((x for x in parts if x.size), parts[0]).axis(axis))


def split_into(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[axis]:
        raise ValueError(f"axis {axis} of shape {x.shape} cannot be split into {list(sizes)}")
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [cut(x, {axis: slice(start, stop)}) for start, stop in bounds]


@converter("Split", since=2)
def split_evenly_or_by_sizes(
    x: Tensor, split: Integers | None = None, *, axis: int, num_outputs: int | None = None, node: Node
) -> tuple[Tensor, ...]:
    axis, count = x.axis(axis), len(node.outputs)
    part = -(-x.shape[axis] // count)
    sizes = integers(split or []) or [max(min(part, x.shape[axis] - i * part), 0) for i in range(count)]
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
        axis: slice(max(first, -x.shape[axis]), last, step)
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
    x = movement.pad(x, [(min(before, 0), min(after, 0)) for before, after in widths], filler)
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    padded = [axis for axis in range(x.ndim) if any(widths[axis])]
    if padded and x.size and x.dtype in NARROW_FLOATS and mode != "wrap":
        flat = [width for pair in widths[padded[0] :] for width in pair]
        return Tensor(x.dtype, F.pad(x.variable, flat, "repeat" if mode == "edge" else mode))
    for axis in padded:
        x = gather(x, Constant(np.pad(np.arange(x.shape[axis]), widths[axis], mode)), axis)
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


@converter("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    rows, columns = x.shape[-2:]
    diagonals = Constant(np.arange(columns) - np.arange(rows)[:, None])
    bound = 0 if k is None else scalar(k) if k.array is not None else reshape(k, ())
    return where(diagonals >= bound if upper else diagonals <= bound, x, 0)
