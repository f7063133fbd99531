"""Ops that move elements to fixed places, and those that make arrays from nothing."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.onnx._export.builder import TO_THE_END
from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, converts, evaluate


def _table(kind: str, g: Translator, **arguments: Any) -> Tensor:
    return g.constant(evaluate(kind, **arguments)[0])


for _kind in ("Arange", "Linspace", "PixelGrid", "CosineWindow", "InverseEnvelope"):
    converts(_kind)(functools.partial(_table, _kind))


@converts("Identity", "Unlink", any_size=True)
def identity(g: Translator, x: Tensor) -> Tensor:
    return x


@converts("Cast", any_size=True)
def cast(g: Translator, x: Tensor, dtype: int) -> Tensor:
    return g.cast(x, g.result_type[1])


@converts("Reshape", any_size=True)
def reshape(g: Translator, x: Tensor, shape: Ints) -> Tensor:
    if g.sized_by_values:
        return g.node("Reshape", x, shape=shape, allowzero=1 if 0 in shape else None)
    return g.reshape(x, g.result_shape)


@converts("Transpose", any_size=True)
def transpose(g: Translator, x: Tensor, axes: Ints) -> Tensor:
    return g.transpose(x, [axis % x.ndim for axis in axes])


@converts("Broadcast")
def broadcast(g: Translator, x: Tensor, shape: Ints) -> Tensor:
    return g.broadcast(x, shape)


@converts("Tile")
def tile(g: Translator, x: Tensor, reps: Ints) -> Tensor:
    rank = len(g.result_shape)
    x = g.reshape(x, (1,) * (rank - x.ndim) + x.shape)
    return g.node("Tile", x, repeats=[1] * (rank - len(reps)) + list(reps)) if rank else x


@converts("Slice", any_size=True)
def slice_(g: Translator, x: Tensor, start: Ints, stop: Ints, step: Ints) -> Tensor:
    for axis, (first, last, stride) in enumerate(zip(start, stop, step, strict=True), x.ndim - len(start)):
        end = 2**31 - 1 if g.sized_by_values else x.shape[axis]
        if stride < 0 and (first < -end or last >= end):  # Empty, though not as ONNX clamps the bounds.
            first, last, stride = 0, 0, 1
        elif last >= end:
            last = TO_THE_END
        if (first, last, stride) != (0, TO_THE_END, 1):
            x = g.slice(x, axis, first, last, stride)
    return x


@converts("Flip", any_size=True)
def flip(g: Translator, x: Tensor, axes: Ints) -> Tensor:
    return functools.reduce(g.flip, sorted({axis % x.ndim for axis in axes}), x)


@converts("Concatenate", any_size=True)
def concatenate(g: Translator, *parts: Tensor, axis: int) -> Tensor:
    if len({x.dtype for x in parts}) > 1:
        parts = tuple(map(g.number, parts))
    return g.concatenate(parts, axis % parts[0].ndim)


@converts("Split")
def split(g: Translator, x: Tensor, axis: int) -> list[Tensor]:
    return [g.take(x, index, axis % x.ndim) for index in range(x.shape[axis])]


def _sources(size: int, offset: int, length: int, border: str) -> NDArray[Any]:
    """The element that each place of an extended line shows."""
    [places] = evaluate("Extend", np.arange(size), offsets=[offset], shape=[length], border=border, value=0)
    return places.astype(np.int64)


@converts("Extend")
def extend(g: Translator, x: Tensor, offsets: Ints, shape: Ints, border: str, value: float) -> Tensor:
    after = [new - old - offset for new, old, offset in zip(shape, x.shape, offsets, strict=True)]
    if border == "constant":
        return g.pad(x, offsets, after, value)
    margins = list(zip(offsets, after, x.shape, strict=True))
    for offset, rest, size in margins:
        if offset or rest:
            g.pin(size)
    if border != "symmetric" and all(0 <= width < size for *widths, size in margins for width in widths):
        return g.node("Pad", x, pads=[*offsets, *after], mode="edge" if border == "repeat" else "reflect")
    for axis, (offset, rest, size) in enumerate(margins):
        if offset or rest:
            x = g.take(x, _sources(size, offset, shape[axis], border), axis)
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
        g.pin(size)
        sources = _sources(size, offset, length, border).reshape(-1, *[1] * (x.ndim - 1 - axis))
        zeros = g.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), 0)
        index = g.broadcast(g.constant(sources), x.shape)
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
    return g.slice(flat, -1, 0, TO_THE_END, x.shape[-1] + 1)


@converts("Band")
def band(g: Translator, shape: Ints, lowest: int, highest: int) -> Tensor:
    distance = g.arange(shape[1]) - g.arange(shape[0], trailing_axes=1)
    return g.number(~((distance < lowest) | (distance > highest)))


@converts("Trilu", any_size=True)
def trilu(g: Translator, x: Tensor, k: int, upper: bool) -> Tensor:
    return g.node("Trilu", x, k=k, upper=int(upper))


@converts("Shape", any_size=True)
def shape_of(g: Translator, x: Tensor, start: int, end: int) -> Tensor:
    return g.number(g.slice(g.node("Shape", x, shaped=[x.ndim]), 0, start, end or TO_THE_END))
