"""Ops that move elements to fixed places, and those that make arrays from nothing."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from nbla.graph.model_graph import evaluate
from nbla.graph.polynomials import always_less, is_free, is_whole, maximum, minimum, never_less, one_if_less
from nbla.onnx._export.builder import TO_THE_END
from nbla.onnx._export.shapes import inferred_shape, is_open, slice_bound, with_size
from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, converts

_MOST_ROUNDING = 1e-3  # Of an arange, in steps.


def _table(kind: str, g: Translator, **arguments: Any) -> Tensor:
    return g.constant(evaluate(kind, **arguments)[0])


for _kind in ("PixelGrid", "CosineWindow", "InverseEnvelope"):
    converts(_kind)(functools.partial(_table, _kind))


def _evenly_spaced(g: Translator, start: Any, step: Any, count: Any) -> Tensor:
    return g.number(g.cast(g.arange(count), np.float64) * step + start)


@converts("Arange")
def arange(g: Translator, start: Any, stop: Any, step: Any) -> Tensor:
    """A value that misses ``stop`` only by rounding is left out, by the rule in ops/range.cpp."""
    if not is_free([start, stop, step]):
        return _table("Arange", g, start=start, stop=stop, step=step)
    start, stop, step = (n if is_free(n) or n % 1 else int(n) for n in (start, stop, step))
    if all(map(is_whole, (start, stop, step))) and always_less(abs(step), 1 / _MOST_ROUNDING):
        count = maximum(-((start - stop) // step), 0)
        line = g.arange(count) if step == 1 else g.arange(count) * step
        return g.number(line if start == 0 else line + start)
    steps = (stop - start) / step
    rounding = minimum(2**-23 * (abs(start) + abs(stop)) / abs(step), _MOST_ROUNDING)
    return _evenly_spaced(g, start, step, one_if_less(0, steps) * maximum(math.ceil(steps - rounding), 1))


@converts("Linspace")
def linspace(g: Translator, start: Any, stop: Any, num: Any) -> Tensor:
    if not is_free([start, stop, num]):
        return _table("Linspace", g, start=start, stop=stop, num=num)
    last = maximum(num - 1, 1)
    return g.where(g.arange(num).equals(last), stop, _evenly_spaced(g, start, (stop - start) / last, num))


@converts("Identity", "Unlink")
def identity(g: Translator, x: Tensor) -> Tensor:
    return x


@converts("Cast")
def cast(g: Translator, x: Tensor, dtype: int) -> Tensor:
    return g.cast(x, g.result_dtype)


@converts("Reshape")
def reshape(g: Translator, x: Tensor, shape: Ints) -> Tensor:
    return g.reshape(x, inferred_shape(x.shape, shape))


@converts("Transpose")
def transpose(g: Translator, x: Tensor, axes: Ints) -> Tensor:
    return g.transpose(x, [axis % x.ndim for axis in axes])


@converts("Broadcast")
def broadcast(g: Translator, x: Tensor, shape: Ints) -> Tensor:
    return g.broadcast(x, shape)


@converts("Tile")
def tile(g: Translator, x: Tensor, reps: Ints) -> Tensor:
    rank = max(x.ndim, len(reps))
    x = g.reshape(x, (1,) * (rank - x.ndim) + x.shape)
    counts = [1] * (rank - len(reps)) + list(reps)
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return g.node("Tile", x, repeats=counts, shaped=shape) if rank else x


@converts("Slice")
def slice_(g: Translator, x: Tensor, start: Ints, stop: Ints, step: Ints) -> Tensor:
    for axis, (first, last, stride) in enumerate(zip(start, stop, step, strict=True), x.ndim - len(start)):
        size = x.shape[axis]
        if stride > 0:
            x = g.slice(x, axis, first, TO_THE_END if is_open(last, size) else last, stride)
        elif is_open(last, size) or always_less(first, -size):  # Empty, though not as ONNX clamps the bounds.
            x = g.slice(x, axis, 0, 0)
        elif never_less(first, -1) or never_less(first, -size):
            x = g.slice(x, axis, first, -TO_THE_END if always_less(last, -size) else last, stride)
        else:
            first, last = (size - 1 - slice_bound(bound, size, stride) for bound in (first, last))
            x = g.slice(g.flip(x, axis), axis, first, last, -stride)
    return x


@converts("Flip")
def flip(g: Translator, x: Tensor, axes: Ints) -> Tensor:
    return functools.reduce(g.flip, sorted({axis % x.ndim for axis in axes}), x)


@converts("Concatenate")
def concatenate(g: Translator, *parts: Tensor, axis: int) -> Tensor:
    if len({x.dtype for x in parts}) > 1:
        parts = tuple(map(g.number, parts))
    return g.concatenate(parts, axis % parts[0].ndim)


@converts("Split")
def split(g: Translator, x: Tensor, axis: int) -> list[Tensor]:
    return [g.take(x, index, axis % x.ndim) for index in range(x.shape[axis])]


def _sources(g: Translator, size: Any, offset: Any, length: Any, border: str) -> Tensor:
    """The element that each place of an extended line shows."""
    if not is_free([size, offset, length]):
        line = np.arange(size)
        [table] = evaluate("Extend", line, offsets=[offset], shape=[length], border=border, value=0)
        return g.constant(table, np.int64)
    places = g.arange(length) - offset
    if border == "repeat":
        return g.where(places < 0, g.constant(0, np.int64), g.where(places < size, places, size - 1))
    edge = int(border == "symmetric")  # Whether a mirror image repeats the element at its edge.
    period = maximum(2 * (size - 1 + edge), 1)
    phase = g.elementwise("Mod", places, period)
    return g.where(phase < size, phase, period - edge - phase)


@converts("Extend")
def extend(g: Translator, x: Tensor, offsets: Ints, shape: Ints, border: str, value: float) -> Tensor:
    after = [new - old - offset for new, old, offset in zip(shape, x.shape, offsets, strict=True)]
    if border == "constant":
        return g.pad(x, offsets, after, value)
    widths = [(n, size) for *both, size in zip(offsets, after, x.shape, strict=True) for n in both if n != 0]
    fit = (never_less(n, 0) and (border == "repeat" or always_less(n, size)) for n, size in widths)
    if border != "symmetric" and all(fit):
        mode = "edge" if border == "repeat" else "reflect"
        return g.node("Pad", x, pads=[*offsets, *after], mode=mode, shaped=shape)
    for axis, (offset, size) in enumerate(zip(offsets, x.shape, strict=True)):
        if (offset, size) != (0, shape[axis]):
            sources = _sources(g, size, offset, shape[axis], border)
            x = g.node("Gather", x, sources, axis=axis, shaped=with_size(x.shape, axis, shape[axis]))
    return x


@converts("Unextend")
def unextend(g: Translator, x: Tensor, offsets: Ints, shape: Ints, border: str) -> Tensor:
    """The transpose of Extend: each element is added to its source."""
    for axis, (offset, size, length) in enumerate(zip(offsets, shape, x.shape, strict=True)):
        if (offset, size) == (0, length):
            continue
        if border == "constant":
            x = g.slice(x, axis, offset, offset + size)
            continue
        sources = g.reshape(_sources(g, size, offset, length, border), (length, *[1] * (x.ndim - 1 - axis)))
        zeros = g.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), 0)
        index = g.broadcast(sources, x.shape)
        x = g.node("ScatterElements", zeros, index, x, axis=axis, reduction="add", shaped=zeros.shape)
    return x


@converts("Unslice")
def unslice(g: Translator, x: Tensor, start: Ints, stop: Ints, step: Ints, shape: Ints) -> Tensor:
    for axis, bounds in enumerate(zip(start, stop, step, strict=True), x.ndim - len(start)):
        places, count = range(shape[axis])[slice(*bounds)], x.shape[axis]
        along = np.arange(x.ndim) == axis
        if places.step == 1 and count:
            x = g.pad(x, (along * places.start).tolist(), (along * (shape[axis] - places.stop)).tolist())
        else:  # The other places read a zero that is added at the end.
            table = np.full(shape[axis], count)
            table[places] = np.arange(count)
            x = g.take(g.pad(x, [0] * x.ndim, (along * 1).tolist()), table, axis)
    return x


@converts("MatrixDiagPart")
def matrix_diag_part(g: Translator, x: Tensor) -> Tensor:
    flat = g.reshape(x, (*x.shape[:-2], x.shape[-1] ** 2))
    diagonal = g.slice(flat, -1, 0, TO_THE_END, x.shape[-1] + 1)
    diagonal.known_shape = x.shape[:-1]
    return diagonal


@converts("Band")
def band(g: Translator, shape: Ints, lowest: int, highest: int) -> Tensor:
    distance = g.arange(shape[1]) - g.arange(shape[0], trailing_axes=1)
    return g.number(~((distance < lowest) | (distance > highest)))


@converts("Trilu")
def trilu(g: Translator, x: Tensor, k: int, upper: bool) -> Tensor:
    return g.node("Trilu", x, k=k, upper=int(upper), shaped=x.shape)


@converts("Shape")
def shape_of(g: Translator, x: Tensor, start: int, end: int) -> Tensor:
    return g.number(g.slice(g.node("Shape", x, shaped=[x.ndim]), 0, start, end or TO_THE_END))
