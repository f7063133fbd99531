"""Ops that pick or place elements by their values, or by those of an index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import nbla.functions as F
from nbla._core import current_capture
from nbla.onnx._import import movement
from nbla.onnx._import.arithmetic import accumulate, argsort, cast, equal, negate, where
from nbla.onnx._import.dtypes import BOOL, INT64
from nbla.onnx._import.movement import along, cut, locate, move_axis, pick, reshape, with_size
from nbla.onnx._import.registry import converter
from nbla.onnx._import.shapes import at_most
from nbla.onnx._import.tensor import (
    Constant,
    Tensor,
    count_up,
    from_numbers,
    full,
    observer,
    scalar,
    value_shaped,
)

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
_FUNCTIONS = {"none": "Assign", "add": "Add2", "mul": "Mul2", "max": "Maximum2", "min": "Minimum2"}


def _counts(shape: Sequence[int], axis: int) -> Tensor:
    """Each element's coordinate on an axis, in a shape that broadcasts."""
    return along(count_up(shape[axis]), axis, len(shape))


def _check_same_rank(x: Tensor, indices: Tensor, axis: int) -> None:
    sizes = zip(with_size(indices.shape, axis), with_size(x.shape, axis), strict=False)
    if indices.ndim != x.ndim or any(used > size for used, size in sizes):
        raise ValueError(f"indices {indices.shape} must fit within data {x.shape}, except on axis {axis}")


@converter("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return movement.gather(x, indices, x.axis(axis))


@converter("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    _check_same_rank(x, indices, axis)
    reached = cut(x, {i: slice(size) for i, size in enumerate(indices.shape) if i != axis})
    return movement.gather_elements(reached, indices, axis)


def _rows_at(indices: Tensor, shape: Sequence[int]) -> Tensor:
    """Flat positions among the leading axes of ``shape``, from coordinates along the last axis."""
    if not indices.ndim or indices.shape[-1] > len(shape):
        raise ValueError(f"indices {indices.shape} must end in at most {len(shape)} coordinates")
    if indices.shape[-1] == 0:
        return full(indices.shape[:-1], 0, INT64)
    coordinates = [pick(indices, indices.ndim - 1, i) for i in range(indices.shape[-1])]
    return locate(coordinates, shape[: len(coordinates)])


@converter("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    positions, end = _rows_at(indices, x.shape[batch_dims:]), batch_dims + indices.shape[-1]
    table = reshape(x, (*x.shape[:batch_dims], math.prod(x.shape[batch_dims:end]), *x.shape[end:]))
    return movement.gather(table, positions, batch_dims, batch_dims)


def _scatter_means(base: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    """The old value counts as one term. Integers round down."""
    wide = base.dtype if base.is_float or base.dtype.itemsize == 8 else INT64
    total = movement.scatter(cast(base, wide), positions, cast(rows, wide), "Add2")
    ones = [full((x.shape[0], 1), 1, wide) for x in (base, rows)]
    count = movement.scatter(ones[0], positions, ones[1], "Add2")
    mean = total / count
    return cast(mean if base.is_float else mean - cast(mean * count > total, wide), base.dtype)


def _scatter(x: Tensor, axes: int, positions: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Put ``updates`` at flat positions among the first ``axes`` axes."""
    rest = x.shape[axes:]
    if updates.shape != positions.shape + rest:
        raise ValueError(f"updates must have the shape {positions.shape + rest}, got {updates.shape}")
    base = reshape(x, (math.prod(x.shape[:axes]), math.prod(rest)))
    places, rows = reshape(positions, (positions.size,)), reshape(updates, (positions.size, math.prod(rest)))
    if reduction == "mean":
        return reshape(_scatter_means(base, places, rows), x.shape)
    return reshape(movement.scatter(base, places, rows, _FUNCTIONS[reduction]), x.shape)


@converter("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Reduction = "none"
) -> Tensor:
    axis = x.axis(axis)
    _check_same_rank(x, indices, axis)
    coordinates = [indices if i == axis else _counts(indices.shape, i) for i in range(x.ndim)]
    return _scatter(x, x.ndim, locate(coordinates, x.shape), updates, reduction)


@converter("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    positions = _rows_at(indices, x.shape)
    return _scatter(x, indices.shape[-1], positions, updates, reduction)


@converter("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Tensor:
    axis = cache.axis(axis)
    shape, length = update.shape[: axis + 1], cache.shape[axis]
    places = _counts(shape, axis)
    if write_indices is not None:
        places = places + along(write_indices, 0, axis + 1)
    if mode == "circular":
        places = places - places / length * length
    positions = locate([*(_counts(shape, i) for i in range(axis)), places], cache.shape[: axis + 1])
    return _scatter(cache, axis + 1, positions, update, "none")


@converter("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    axis, classes = indices.axis(axis, extra=1), int(scalar(depth))
    labels = reshape(cast(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    places = along(count_up(classes), axis, labels.ndim)
    off, on = (pick(reshape(values, (2,)), 0, i) for i in range(2))
    return where(equal(labels, places), on, where(equal(labels, places - classes), on, off))


@converter("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Tensor:
    if batch_axis == time_axis:
        raise ValueError("batch_axis and time_axis must differ")
    steps, ends = count_up(x.shape[time_axis]), reshape(lengths, (x.shape[batch_axis], 1))
    sources = where(steps < ends, ends - 1 - steps, steps)
    return move_axis(movement.gather(move_axis(x, batch_axis, 0), sources, 1, batch_dims=1), 0, batch_axis)


@converter("NonZero")
def non_zero(x: Tensor) -> Tensor:
    if x.filler is not None and x.ndim == 1 and x.filler != 0:  # How some exporters spell a range.
        return reshape(count_up(x.size), (1, x.size))
    mask = reshape(cast(x, BOOL), x.shape or (1,))
    if x.is_empty:
        return full((x.ndim, 0), 0, INT64)
    capture = current_capture()
    if capture is not None and not capture.reads_values and not observer.get().compute(mask.variable):
        mask = Constant(mask.value)  # It follows from sizes alone, which this fixes, so the count is known.
    coordinates = value_shaped(INT64, F.nonzero, mask.variable, limits=(0, max(map(at_most, mask.shape))))
    return coordinates if x.ndim else cut(coordinates, {0: slice(0)})


def _true_positions(mask: Tensor) -> Tensor:
    return pick(non_zero(mask), 0, 0)


@converter("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    rows = reshape(x, (x.size,)) if axis is None else x
    return movement.gather(rows, _true_positions(condition), rows.axis(axis or 0))


def _starts_run(ordered: Tensor) -> Tensor:
    """Whether each element of a matrix differs from the one before it in its row."""
    differs = negate(equal(cut(ordered, {1: slice(1, None)}), cut(ordered, {1: slice(-1)})))
    return movement.pad(differs, [(0, 0), (1, 0)], Constant(True))


def _ranks(keys: Tensor) -> Tensor:
    """For each element of a matrix, how many different values in its row are smaller."""
    order = argsort(keys)
    is_new = _starts_run(movement.gather_elements(keys, order, 1))
    return movement.gather_elements(accumulate("Add2", cast(is_new, INT64), 1) - 1, argsort(order), 1)


def _column_ranks(keys: Tensor) -> Tensor:
    """The same for whole columns, in dictionary order. Each round joins the ranks of two rows into one."""
    rows, count = keys.shape
    ranks = _ranks(keys) if rows else full((1, count), 0, INT64)
    while (rows := ranks.shape[0]) > 1:
        ranks = movement.pad(ranks, [(0, rows % 2), (0, 0)], Constant(0, INT64))
        ranks = _ranks(cut(ranks, {0: slice(0, None, 2)}) * count + cut(ranks, {0: slice(1, None, 2)}))
    return reshape(ranks, (count,))


@converter("Unique")
def unique(x: Tensor, *, sorted: Literal[0, 1], axis: int | None = None) -> Any:
    items = reshape(x, (x.size,)) if axis is None else x
    axis = items.axis(axis or 0)
    count = items.shape[axis]
    if count == 0:
        return items, *[count_up(0)] * 3
    inverse = _column_ranks(reshape(move_axis(items, axis, items.ndim - 1), (items.size // count, count)))
    order = argsort(inverse)
    is_new = _starts_run(reshape(movement.gather(inverse, order, 0), (1, count)))
    starts = _true_positions(reshape(is_new, (count,)))
    first = movement.gather(order, starts, 0)
    ends = movement.concatenate([cut(starts, {0: slice(1, None)}), from_numbers([count], [1], INT64)], 0)
    counts = ends - starts
    if not sorted:
        by_arrival = argsort(first)
        first, counts = movement.gather(first, by_arrival, 0), movement.gather(counts, by_arrival, 0)
        inverse = movement.gather(argsort(by_arrival), inverse, 0)
    return movement.gather(items, first, axis), first, inverse, counts
