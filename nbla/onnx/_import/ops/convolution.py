"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import nbla.functions as F
from nbla.onnx._import.arithmetic import matmul
from nbla.onnx._import.dtypes import FLOAT32, NARROW_FLOATS
from nbla.onnx._import.movement import along, cut, move_axis, pad, pick, reshape, scatter, stack
from nbla.onnx._import.program import Array
from nbla.onnx._import.registry import converter
from nbla.onnx._import.sampling import sample
from nbla.onnx._import.tensor import Constant, Tensor, full, integers
from nbla.onnx._import.window import (
    AutoPad,
    Sizes,
    Window,
    even_padding,
    halves,
    padded,
    per_axis,
    slide,
    taps,
)


def _kernel(weight: Tensor, kernel_shape: Sizes) -> list[int]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape {kernel_shape} is not that of the weight {weight.shape}")
    return list(weight.shape[2:])


def windows_of(x: Tensor, weight: Tensor, kernel_shape: Sizes, *geometry: Any) -> list[Window]:
    """``geometry`` is auto_pad, pads, strides and dilations."""
    return slide(x, _kernel(weight, kernel_shape), *geometry)


def _apply_to_patches(patches: Tensor, weight: Tensor, windows: Sequence[Window], group: int) -> Tensor:
    """For ``patches`` of shape (batch, channels, taps, ...), with one element for each window."""
    (batch, channels), maps, sizes = (
        patches.shape[:2],
        weight.shape[0],
        [window.outputs for window in windows],
    )
    if group < 1 or maps % group or weight.shape[1] * group != channels:
        raise ValueError(
            f"a weight of shape {weight.shape} does not fit {channels} channels in {group} groups"
        )
    depth = math.prod(weight.shape[1:])
    columns = reshape(patches, (batch, group, depth, math.prod(sizes)))
    return reshape(matmul(reshape(weight, (group, maps // group, depth)), columns), (batch, maps, *sizes))


def convolve_exactly(x: Tensor, weight: Tensor, windows: Sequence[Window], group: int) -> Tensor:
    """As a product of matrices, in any dtype."""
    whole = padded(x, windows, 0)
    return _apply_to_patches(stack([cut(whole, key) for key in taps(windows)], 2), weight, windows, group)


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + along(bias, 1, y.ndim)


@converter("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Any:
    windows = windows_of(x, weight, kernel_shape, auto_pad, pads, strides, dilations)
    if x.dtype not in NARROW_FLOATS or len(windows) > 3 or x.is_empty:
        return _with_bias(convolve_exactly(x, weight, windows, group), bias)
    x, padding = even_padding(x, windows, 0)
    strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
    offset = None if bias is None else bias.variable
    return F.convolution(x.variable, weight.variable, offset, 1, padding, strides, dilations, group)


@converter("ConvTranspose", float32=True)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Any:
    rank, sizes = x.ndim - 2, x.shape[2:]
    kernel = per_axis("kernel_shape", _kernel(weight, kernel_shape), rank, 1)
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads, extra = per_axis("pads", pads, 2 * rank, 0), per_axis("output_padding", output_padding, rank, 0)
    if output_shape:
        output_shape = per_axis("output_shape", output_shape[-rank:], rank, 1)
    elif auto_pad.startswith("SAME"):
        output_shape = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    trims = []  # What goes from each end of the whole result.
    for axis, size in enumerate(sizes):
        before, after = pads[axis], pads[rank + axis]
        if output_shape:
            whole = strides[axis] * (size - 1) + (kernel[axis] - 1) * dilations[axis] + 1 + extra[axis]
            total = whole - output_shape[axis]
            before, after = halves(total, auto_pad) if total >= 0 else (0, total)
        trims.append((before, after - extra[axis]))

    def deconvolve(offset: Any, padding: Sizes, added: Sizes) -> Any:
        return F.deconvolution(
            x.variable, weight.variable, offset, 1, padding, strides, dilations, group, output_padding=added
        )

    if all(0 <= before - after < stride for (before, after), stride in zip(trims, strides, strict=True)):
        padding, added = [before for before, _ in trims], [before - after for before, after in trims]
        return deconvolve(None if bias is None else bias.variable, padding, added)
    widths = [(0, 0), (0, 0), *((-before, -after) for before, after in trims)]
    y = pad(Tensor(x.dtype, deconvolve(None, None, None)), widths, Constant(0, x.dtype))
    return _with_bias(y, bias)


def _tap_positions(windows: Sequence[Window]) -> list[Array]:
    """On each axis, where each tap of each window lies: (taps, windows)."""
    kernel = np.indices([window.kernel for window in windows]).reshape(len(windows), -1, 1)
    outputs = np.indices([int(window.outputs) for window in windows]).reshape(len(windows), 1, -1)
    return [outputs[i] * w.stride + kernel[i] * w.dilation - w.before for i, w in enumerate(windows)]


@converter("DeformConv")
def deformable_conv(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Any:
    windows = windows_of(x, weight, kernel_shape, "NOTSET", pads, strides, dilations)
    bases, (batch, channels) = _tap_positions(windows), x.shape[:2]
    count, points = bases[0].shape
    expected = (batch, offset_group * count * len(windows), *(window.outputs for window in windows))
    if offset.shape != expected:
        raise ValueError(f"offset must have the shape {expected}, got {offset.shape}")
    images = reshape(x, (batch * offset_group, channels // offset_group, *x.shape[2:]))
    moves = reshape(offset, (batch * offset_group, count, len(windows), points))
    precise = FLOAT32 if x.dtype in NARROW_FLOATS else x.dtype
    positions = [pick(moves, 2, axis) + Constant(base, precise) for axis, base in enumerate(bases)]
    patches = sample(images, positions, "linear", "zeros")
    if mask is not None:
        patches = patches * reshape(mask, (batch * offset_group, 1, count, points))
    return _with_bias(
        _apply_to_patches(reshape(patches, (batch, channels, count, points)), weight, windows, group), bias
    )


@converter("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    sizes = [*map(int, integers(image_shape))]
    windows = slide(
        full((1, 1, *sizes), 0, x.dtype),
        [*map(int, integers(block_shape))],
        "NOTSET",
        pads,
        strides,
        dilations,
    )
    places = _tap_positions(windows)
    count, blocks = places[0].shape
    if x.ndim != 3 or x.shape[1] % count or x.shape[2] != blocks:
        raise ValueError(
            f"the input must have the shape (batch, channels * {count}, {blocks}), got {x.shape}"
        )
    planes, pixels = x.shape[0] * x.shape[1] // count, math.prod(sizes)
    inside = np.all(
        [(place >= 0) & (place < size) for place, size in zip(places, sizes, strict=True)], axis=0
    )
    # What falls on the padding goes to one more row.
    positions = np.where(inside, np.ravel_multi_index(places, sizes, mode="clip"), pixels).ravel()
    terms = move_axis(reshape(x, (planes, count * blocks)), 0, 1)
    sums = scatter(full((pixels + 1, planes), 0, x.dtype), Constant(positions), terms, "Add2")
    return reshape(move_axis(cut(sums, {0: slice(pixels)}), 0, 1), (x.shape[0], x.shape[1] // count, *sizes))
