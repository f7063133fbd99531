"""Convolution and its transpose."""

from __future__ import annotations

from typing import Any

import nbla.functions as F
from nbla.onnx._import.movement import along, pad
from nbla.onnx._import.registry import converter
from nbla.onnx._import.tensor import Constant, Tensor, full
from nbla.onnx._import.window import AutoPad, Sizes, even_padding, halves, per_axis, slide


def _kernel(weight: Tensor, kernel_shape: Sizes) -> list[int]:
    if kernel_shape and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape {kernel_shape} is not that of the weight {weight.shape}")
    return list(weight.shape[2:])


@converter("Conv", float32=True)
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
    windows = slide(x, _kernel(weight, kernel_shape), auto_pad, pads, strides, dilations)
    if x.shape[0] == 0:
        return full((0, weight.shape[0], *(window.outputs for window in windows)), 0, x.dtype)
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
    return y if bias is None else y + along(bias, 1, y.ndim)
