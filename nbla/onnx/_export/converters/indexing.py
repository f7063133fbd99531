"""Gathers and scatters, whose places are themselves arrays."""

from __future__ import annotations

import math

import numpy as np

from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, converts


@converts("Embed")
def embed(g: Translator, indices: Tensor, weight: Tensor) -> Tensor:
    return g.node("Gather", weight, indices, axis=0, shaped=indices.shape + weight.shape[1:])


@converts("Gather")
def gather(g: Translator, x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Tensor | None:
    axis %= x.ndim
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return None if batch_dims else g.node("Gather", x, indices, axis=axis, shaped=shape)


@converts("GatherNd")
def gather_nd(g: Translator, x: Tensor, indices: Tensor) -> Tensor | None:
    axes = int(indices.shape[0])
    shape = indices.shape[1:] + x.shape[axes:]
    return g.node("GatherND", x, g.move_axis(indices, 0, -1), shaped=shape) if axes else None


def _spread(g: Translator, index: Tensor, outer: int, inner: int) -> Tensor:
    """An index of Take or Put, with an entry for each element."""
    groups, count, width = index.shape
    if groups not in (1, outer):
        repeated = g.broadcast(
            g.reshape(index, (groups, 1, count, width)), (groups, outer // groups, count, width)
        )
        index = g.reshape(repeated, (outer, count, width))
    return g.broadcast(index, (outer, count, inner))


def _with_spare_row(g: Translator, x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """A table with a last row of zeros, and an index that points there wherever it was out of range."""
    rows = x.shape[1]
    return g.pad(x, [0, 0, 0], [0, 1, 0]), g.where((index > -1) & (index < rows), index, rows)


@converts("Take")
def take(g: Translator, x: Tensor, index: Tensor, strict: bool) -> Tensor:
    if not strict:
        x, index = _with_spare_row(g, x, index)
    groups, count, width = index.shape
    shape = (x.shape[0], count, x.shape[2])
    if groups == width == 1:
        return g.node("Gather", x, g.reshape(index, [count]), axis=1, shaped=shape)
    return g.node("GatherElements", x, _spread(g, index, x.shape[0], x.shape[2]), axis=1, shaped=shape)


@converts("Put")
def put(
    g: Translator, x: Tensor, index: Tensor, base: Tensor | None, rows: int, add: bool, strict: bool
) -> Tensor:
    base = base or g.full((x.shape[0], rows, x.shape[2]), 0, x.dtype)
    if not strict:
        base, index = _with_spare_row(g, base, index)
    index = _spread(g, index, x.shape[0], x.shape[2])
    y = g.node("ScatterElements", base, index, x, axis=1, reduction="add" if add else None, shaped=base.shape)
    return y if strict else g.slice(y, 1, 0, rows)


@converts("Locate")
def locate(g: Translator, coordinates: Tensor, shape: Ints, strict: bool) -> Tensor:
    """A coordinate that is out of range gives -1. Where the core would refuse it, it is skipped."""
    position, inside = g.full(coordinates.shape[1:], 0, np.int64), g.constant(True)
    for axis, size in enumerate(shape):
        given = g.take(coordinates, axis, 0)
        inside &= (given > -size - 1) & (given < size)
        position = position * size + g.where(given < 0, given + size, given)
    return g.where(inside, position, -1)


@converts("KeepLast")
def keep_last(g: Translator, positions: Tensor, rows: int) -> Tensor:
    """ONNX leaves open which of several writes to one place stays."""
    count = math.prod(positions.shape)
    flat, order = g.reshape(positions, [count]), g.arange(count)
    last = g.node("ScatterElements", g.full([rows + 1], 0, np.int64), flat, order, reduction="max")
    return g.reshape(g.where(g.node("Gather", last, flat).equals(order), flat, -1), positions.shape)


@converts("TruePositions")
def true_positions(g: Translator, mask: Tensor, count: int) -> Tensor:
    found = g.node("NonZero", g.reshape(g.truth(mask), [math.prod(mask.shape)]))
    line = g.node("Concat", g.node("Reshape", found, shape=[-1]), g.full([count], -1, np.int64), axis=0)
    return g.node("Slice", line, starts=[0], ends=[count], shaped=[count])


@converts("PickLabel")
def pick_label(g: Translator, x: Tensor, target: Tensor, axis: int) -> Tensor:
    ignored = target < 0
    picked = g.node("GatherElements", x, g.where(ignored, 0, target), axis=axis, shaped=target.shape)
    return g.where(ignored, 0, picked)


@converts("PlaceAtLabel")
def place_at_label(g: Translator, x: Tensor, target: Tensor, axis: int, classes: int) -> Tensor:
    return g.where(target.equals(g.arange(classes, x.ndim - 1 - axis % x.ndim)), x, 0)


@converts("CountPairs")
def count_pairs(g: Translator, prediction: Tensor, target: Tensor, classes: int) -> Tensor:
    count = math.prod(target.shape)
    ignored = target < 0
    cells = g.reshape(g.where(ignored, 0, target * classes + prediction), [count])
    ones = g.reshape(g.cast(~ignored, np.int32), [count])
    counts = g.node("ScatterElements", g.full([classes**2], 0, np.int32), cells, ones, reduction="add")
    return g.reshape(counts, (classes, classes))


@converts("SearchSorted")
def search_sorted(g: Translator, sequence: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search, unrolled. NaN sorts last."""
    place, lost = g.full(values.shape, 0, np.int64), g.elementwise("IsNaN", values)
    left = sequence.shape[-1]
    while left > 0:
        probe = g.node("GatherElements", sequence, place + left // 2, axis=-1, shaped=values.shape)
        if right:
            comes_before = (probe <= values) | lost
        else:
            comes_before = (probe < values) | (lost & ~g.elementwise("IsNaN", probe))
        place = g.where(comes_before, place + (left - left // 2), place)
        left //= 2
    return g.number(place)
