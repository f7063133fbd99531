"""Ops whose results have a size that depends on values."""

from __future__ import annotations

import math

import numpy as np

from nbla.graph.polynomials import never_less
from nbla.onnx._export.tensor import Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts


def _leading_merged(g: Translator, x: Tensor, axes: int) -> Tensor:
    return g.reshape(x, (math.prod(x.shape[:axes]), *x.shape[axes:]))


@converts("NonZero", sized_by_values=True)
def nonzero(g: Translator, x: Tensor) -> Tensor:
    if x.ndim == 0:
        raise Unsupported("x must have an axis")
    return g.node("NonZero", g.truth(x), shaped=(x.ndim, None))


@converts("BoolGather", sized_by_values=True)
def bool_gather(g: Translator, x: Tensor, mask: Tensor) -> Tensor:
    rows = _leading_merged(g, g.number(x), mask.ndim)
    kept = _leading_merged(g, g.truth(mask), mask.ndim)
    return g.node("Compress", rows, kept, axis=0, shaped=(None, *rows.shape[1:]))


@converts("Unique", sized_by_values=True)
def unique(
    g: Translator,
    x: Tensor,
    flatten: bool,
    axis: int,
    sorted: bool,
    with_index: bool,
    with_inverse: bool,
    with_counts: bool,
) -> list[Tensor]:
    y, *numbers = g.nodes("Unique", 4, g.number(x), axis=None if flatten else axis, sorted=int(sorted))
    wanted = zip(numbers, (with_index, with_inverse, with_counts), strict=True)
    return [y, *(g.cast(result, np.int32) for result, is_wanted in wanted if is_wanted)]


def _count(g: Translator, mask: Tensor, axis: int) -> Tensor:
    return g.node("ReduceSum", g.cast(mask, np.int32), axes=[axis], keepdims=0)


def _counting_to(g: Translator, limit: Tensor) -> Tensor:
    return g.node("Range", g.constant(0, np.int64), limit, delta=1)


@converts("PackPaddedSequence", sized_by_values=True)
def pack_padded_sequence(g: Translator, padded: Tensor, lengths: Tensor, batch_first: bool) -> list[Tensor]:
    padded = g.move_axis(g.number(padded), int(batch_first), 0)
    steps = g.take(g.node("Shape", padded, shaped=[padded.ndim]), 0, 0)
    present = g.unsqueeze(_counting_to(g, steps), 1) < g.cast(lengths, np.int64)
    present.known_shape = padded.shape[:2]
    return [bool_gather(g, padded, present), _count(g, present, 1)]


@converts("PadPackedSequence", sized_by_values=True)
def pad_packed_sequence(
    g: Translator,
    packed: Tensor,
    batch_sizes: Tensor,
    batch_first: bool,
    padding_value: float,
    total_length: int,
) -> list[Tensor]:
    """Each place reads its row of ``packed``, or a row of padding that is put in front."""
    if not never_less(batch_sizes.shape[0], total_length):
        room = g.elementwise("Max", total_length - g.node("Shape", batch_sizes), 0)
        batch_sizes = g.node(
            "Concat", batch_sizes, g.node("Expand", g.constant(0, batch_sizes.dtype), room), axis=0
        )
    sizes = g.cast(batch_sizes, np.int64)
    samples = _counting_to(g, g.node("Gather", sizes, g.constant(0, np.int64)))
    present = samples < g.unsqueeze(sizes, 1)
    starts = g.unsqueeze(g.node("CumSum", sizes, axis=0, exclusive=1), 1)
    rows = g.pad(g.number(packed), [1] + [0] * (packed.ndim - 1), [0] * packed.ndim, padding_value)
    padded = g.node("Gather", rows, g.where(present, starts + samples + 1, 0), axis=0)
    order = [1, 0, *range(2, packed.ndim + 1)]
    return [g.transpose(padded, order) if batch_first else padded, _count(g, present, 0)]
