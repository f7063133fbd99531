"""Composites that move, repeat or make elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbla.onnx._export.converters import elementwise, movement, random
from nbla.onnx._export.shapes import along
from nbla.onnx._export.tensor import Ints, Tensor
from nbla.onnx._export.translator import Translator, expands


@expands("Constant")
def constant(g: Translator, val: Any, shape: Ints) -> Tensor:
    return g.broadcast(g.numbers(val, np.float32), shape)


@expands("Stack")
def stack(g: Translator, *parts: Tensor, axis: int) -> Tensor:
    axis %= parts[0].ndim + 1
    layers = (g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts)
    return movement.concatenate(g, *layers, axis=axis)


def _for_all_axes(x: Tensor, last: Ints, others: Ints) -> list[Any]:
    return [*others[: x.ndim - len(last)], *last]


@expands("Pad")
def pad(g: Translator, x: Tensor, pad_width: Ints, mode: str, constant_value: float) -> Tensor:
    before, after = (_for_all_axes(x, pad_width[side::2], [0] * x.ndim) for side in range(2))
    shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
    return movement.extend(g, x, before, shape, mode, constant_value)


@expands("Shift")
def shift(g: Translator, x: Tensor, shifts: Ints, border_mode: str) -> Tensor:
    border = "repeat" if border_mode == "nearest" else "symmetric"
    return movement.extend(g, x, _for_all_axes(x, shifts, [0] * x.ndim), x.shape, border, 0)


@expands("BroadcastTo")
def broadcast_to(g: Translator, x: Tensor, y: Tensor, axis: int) -> Tensor:
    trailing = 0 if axis < 0 else x.ndim - y.ndim - axis
    return g.broadcast(g.reshape(y, y.shape + (1,) * trailing), x.shape)


@expands("Meshgrid")
def meshgrid(g: Translator, *lines: Tensor, ij_indexing: bool) -> list[Tensor]:
    axes = list(range(len(lines)))
    axes[:2] = axes[:2] if ij_indexing else axes[1::-1]
    grid = [lines[axis].shape[0] for axis in axes]
    shapes = (along(len(lines), axis, grid[axis], 1) for axis in axes)
    return [g.broadcast(g.reshape(x, shape), grid) for x, shape in zip(lines, shapes, strict=True)]


@expands("EyeLike")
def eye_like(g: Translator, x: Tensor, k: int) -> Tensor:
    return movement.band(g, x.shape, k, k)


@expands("Trilu")
def trilu(g: Translator, x: Tensor, k: int, upper: bool) -> Tensor:
    rows, columns = x.shape[-2:]
    return g.where(
        g.truth(movement.band(g, (rows, columns), k if upper else -rows, columns if upper else k)), x, 0
    )


@expands("MatrixDiag")
def matrix_diag(g: Translator, x: Tensor) -> Tensor:
    return g.where(g.truth(movement.band(g, x.shape[-1:] * 2, 0, 0)), g.unsqueeze(x, x.ndim), 0)


@expands("Mod2")
def mod2(g: Translator, x0: Tensor, x1: Tensor, fmod: bool) -> Tensor:
    wide = np.promote_types(x0.dtype, np.float32) if x0.dtype.kind == "f" else np.dtype(np.int64)
    wide = x0.dtype if x0.dtype == np.uint64 else wide
    return g.cast(elementwise.remainder(g, g.cast(x0, wide), g.cast(x1, wide), fmod), x0.dtype)


@expands("BitShift")
def bit_shift(g: Translator, x: Tensor, shift: Tensor, direction: str) -> Tensor:
    operands = g.cast(x, np.uint64), g.cast(shift, np.uint64)
    return g.cast(g.elementwise("BitShift", *operands, direction=direction), x.dtype)


def _moved(
    g: Translator, x: Tensor, motion: int, amounts: Ints, base_axis: int, shape: Ints, fill: float = 0
) -> Tensor:
    return random.move_at_random(g, x, None, motion, amounts, len(x.shape[:base_axis]), shape, fill, False)


@expands("RandomCrop")
def random_crop(g: Translator, x: Tensor, shape: Ints, base_axis: int) -> Tensor:
    shape = _for_all_axes(x, shape, x.shape)
    return _moved(
        g, x, random.CROP, [old - new for old, new in zip(x.shape, shape, strict=True)], base_axis, shape
    )


@expands("RandomFlip")
def random_flip(g: Translator, x: Tensor, axes: Ints, base_axis: int) -> Tensor:
    flips = [int(axis in axes or axis - x.ndim in axes) for axis in range(x.ndim)]
    return _moved(g, x, random.FLIP, flips, base_axis, x.shape)


@expands("RandomShift")
def random_shift(
    g: Translator, x: Tensor, shifts: Ints, border_mode: str, constant_value: float, base_axis: int
) -> Tensor:
    motions = {"nearest": random.SHIFT_REPEATING, "reflect": random.SHIFT_MIRRORING}
    motion, amounts = motions.get(border_mode, random.SHIFT_FILLING), _for_all_axes(x, shifts, [0] * x.ndim)
    return _moved(g, x, motion, amounts, base_axis, x.shape, constant_value)
