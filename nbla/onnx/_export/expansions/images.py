"""Composites that resize, warp or correlate images."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla.graph import model_graph
from nbla.graph.model_graph import evaluate
from nbla.graph.polynomials import is_free, maximum
from nbla.onnx._export.converters import resampling, windows
from nbla.onnx._export.shapes import with_size
from nbla.onnx._export.tensor import Floats, Ints, Tensor
from nbla.onnx._export.translator import Translator, expands
from nbla.onnx._import.shapes import nearest_float32

_BLENDED_RANKS = {"linear": (3, 4, 5), "cubic": (4,)}


def _along_fixed_axes(g: Translator, kind: str, x: Tensor, arguments: dict[str, Any]) -> Tensor:
    """Where the op leaves the free axes alone, it does with each place on them what it does with one."""
    graph = model_graph.expansion(
        kind, arguments, [(tuple(1 if is_free(n) else n for n in x.shape), x.dtype)]
    )
    assert graph is not None
    for node in graph.nodes[1:]:  # A Resample, unless no size changes.
        shape = [
            old if is_free(old) else new for old, new in zip(x.shape, node.arguments["shape"], strict=True)
        ]
        x = resampling.resample(g, x, **node.arguments | {"shape": shape})
    return x


def _space(x: Tensor, count: int, channel_last: bool) -> range:
    return range(x.ndim - count - channel_last, x.ndim - channel_last)


def _resized(g: Translator, x: Tensor, sizes: Ints, channel_last: bool, mode: str, rule: str) -> Tensor:
    """Runtimes resize images and volumes that have their channels first."""
    axes = _space(x, len(sizes), channel_last)
    x = g.move_axis(x, -1, axes[0]) if channel_last else x
    outer, space, row = x.shape[: -len(sizes)], x.shape[-len(sizes) :], (1,) * (len(sizes) == 1)
    planes = outer if len(outer) == 2 else (math.prod(outer), 1)
    y = resampling.resize(g, g.reshape(x, planes + row + space), (*planes, *row, *sizes), mode, rule)
    y = g.reshape(y, (*outer, *sizes))
    return g.move_axis(y, axes[0], -1) if channel_last else y


@expands("Unpooling")
def unpooling(g: Translator, x: Tensor, kernel: Ints, channel_last: bool) -> Tensor:
    space = [x.shape[axis] for axis in _space(x, len(kernel), channel_last)]
    if not is_free([*space, *kernel]):
        return _along_fixed_axes(g, "Unpooling", x, {"kernel": kernel, "channel_last": channel_last})
    sizes = list(map(operator.mul, space, kernel))
    return interpolate(g, x, sizes, "nearest", False, False, False, channel_last)


@expands("Interpolate")
def interpolate(
    g: Translator,
    x: Tensor,
    output_size: Ints,
    mode: str,
    align_corners: bool,
    half_pixel: bool,
    half_pixel_for_nn: bool,
    channel_last: bool,
) -> Tensor:
    axes = _space(x, len(output_size), channel_last)
    space = [x.shape[axis] for axis in axes]
    if not is_free([*space, *output_size]):
        values = output_size, mode, align_corners, half_pixel, half_pixel_for_nn, channel_last
        names = model_graph.op_type("Interpolate").argument_names
        return _along_fixed_axes(g, "Interpolate", x, dict(zip(names, values, strict=True)))
    rule = "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"
    if mode == "linear":
        return _resized(g, x, output_size, channel_last, mode, rule)
    rule = "centres" if half_pixel_for_nn else rule
    factors = list(map(operator.floordiv, output_size, space))
    repeats = not is_free(factors) and list(map(operator.mul, factors, space)) == list(output_size)
    if repeats and rule in ("asymmetric", "centres"):
        return _resized(g, x, output_size, channel_last, mode, "asymmetric")
    for axis, old, new in zip(axes, space, output_size, strict=True):
        # Integers leave each tie where the core has it. Division towards zero keeps the first pixel inside.
        o = g.arange(new)
        if rule == "align_corners":
            sources = o * (old - 1) / maximum(new - 1, 1)
        else:
            offset = {"asymmetric": 0, "centres": old, "half_pixel": old - new}[rule]
            sources = (o * (2 * old) + offset) / maximum(2 * new, 1)
        x = g.node("Gather", x, sources, axis=axis, shaped=with_size(x.shape, axis, new))
    return x


def _scaled(size: Any, scale: float) -> Any:
    """Rounded down, from a product in float32."""
    return (
        size * int(scale) if scale % 1 == 0 else math.floor(nearest_float32(size * float(np.float32(scale))))
    )


@expands("ONNXResize")
def onnx_resize(g: Translator, x: Tensor, roi: Floats, scales: Floats, sizes: Ints, **options: Any) -> Tensor:
    shape = list(map(_scaled, x.shape, map(float, scales))) if scales else list(sizes)
    rule = options["coordinate_transformation_mode"]
    changed = [n for old, new in zip(x.shape, shape, strict=True) if old != new for n in (old, new)]
    if not is_free(changed) and rule != "tf_crop_and_resize":
        sizes = [1 if is_free(size) else size for size in sizes]
        return _along_fixed_axes(
            g, "ONNXResize", x, {"roi": roi, "scales": scales, "sizes": sizes, **options}
        )
    # Runtimes blend only the pixels of images, and some skip a crop that keeps the size.
    is_image = x.ndim in _BLENDED_RANKS.get(options["mode"], ()) and tuple(shape[:2]) == x.shape[:2]
    if rule.startswith("tf_") or not (is_image or options["mode"] == "nearest"):
        next(filter(is_free, [*changed, *x.shape])).refuse()
    g.require(13, "resizing axes of free sizes")
    target: dict[str, Any] = {"scales": scales} if scales else {"sizes": sizes}
    return g.node("Resize", x, shaped=shape, **target, **options)


@expands("AffineGrid")
def affine_grid(g: Translator, theta: Tensor, size: Ints, align_corners: bool) -> Tensor:
    rank = len(size)
    [points] = evaluate("AffineGrid", np.eye(rank, rank + 1)[None], size=size, align_corners=align_corners)
    homogeneous = np.pad(points.reshape(-1, rank), ((0, 0), (0, 1)), constant_values=1)
    grid = g.node("MatMul", g.constant(homogeneous, name="grid"), g.move_axis(theta, -1, -2))
    return g.reshape(grid, (theta.shape[0], *size, rank))


def _sampled(
    g: Translator,
    image: Tensor,
    positions: Tensor,
    border: int = resampling.ZERO,
    nearest: bool = False,
    scales: Floats = (1, 1),
    shifts: Floats = (0, 0),
) -> Tensor:
    """``positions`` is (batch, axes, *points), with the last axis of the image first."""
    size, points = tuple(map(int, image.shape[2:])), positions.shape[2:]
    listed = g.reshape(positions, (*positions.shape[:2], math.prod(points)))
    values = resampling.sample_points(g, listed, image, None, size, scales, shifts, border, nearest, 0)
    return g.reshape(values, image.shape[:2] + points)


def _plane_grid(size: Ints, step: Ints = (1, 1), pad: Ints = (0, 0)) -> Any:
    """The (x, y) of index * step - pad for each index of a plane."""
    return evaluate("PixelGrid", size=size, starts=[-pad[1], -pad[0]], steps=step[::-1])[0]


@expands("WarpByGrid")
def warp_by_grid(
    g: Translator,
    x: Tensor,
    grid: Tensor,
    mode: str,
    padding_mode: str,
    align_corners: bool,
    channel_last: bool,
) -> Tensor:
    x = g.move_axis(x, -1, 1) if channel_last else x
    mirror = resampling.MIRROR_AT_CENTRES if align_corners else resampling.MIRROR_AT_EDGES
    border = {"zero": resampling.ZERO, "repeat": resampling.REPEAT, "reflect": mirror}[padding_mode]
    scales, shifts = ([(int(size) - less) / 2 for size in x.shape[:1:-1]] for less in (align_corners, 1))
    y = _sampled(g, x, g.move_axis(grid, -1, 1), border, mode == "nearest", scales, shifts)
    return g.move_axis(y, 1, -1) if channel_last else y


@expands("WarpByFlow")
def warp_by_flow(g: Translator, data: Tensor, flow: Tensor) -> Tensor:
    centres = []  # Of the pixels that are read, from -1 to 1.
    for coordinate, size in enumerate(data.shape[:1:-1]):
        pixels = g.slice(flow, 1, coordinate, coordinate + 1) + g.number(g.arange(size, coordinate))
        centres.append((2 * pixels + 1) / size - 1)
    grid = g.move_axis(g.concatenate(centres, 1), 1, -1)
    return g.node("GridSample", data, grid, padding_mode="border", shaped=data.shape)


@expands("DeformableConvolution")
def deformable_convolution(
    g: Translator,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    base_axis: int,
    pad: Ints,
    stride: Ints,
    dilation: Ints,
    group: int,
    deformable_group: int,
    channel_last: bool,
) -> Tensor:
    """Each tap of each output is sampled, and these columns are multiplied by the weights."""

    def as_images(array: Tensor) -> Tensor:
        images = g.reshape(array, (math.prod(array.shape[:-3]), *array.shape[-3:]))
        return g.move_axis(images, -1, 1) if channel_last else images

    leading, x, weight = x.shape[:base_axis], as_images(x), as_images(weight)
    (batch, channels, *space), (maps, depth, *kernel) = x.shape, weight.shape
    axes = zip(space, kernel, pad, stride, dilation, strict=True)
    out = [(int(size) + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, p, s, d in axes]
    images, taps, pixels = batch * deformable_group, math.prod(kernel), math.prod(out)

    def per_output(array: Tensor, width: int) -> Tensor:
        """As (images, width, pixels, taps). The array has an entry for each output, or for each input."""
        array = as_images(array)
        reaches = all((count - 1) * s < size for count, s, size in zip(out, stride, space, strict=True))
        for axis in range(2) if reaches and list(map(int, array.shape[2:])) == space else ():
            array = g.slice(array, 2 + axis, 0, out[axis] * stride[axis], stride[axis])
        return g.move_axis(g.reshape(array, (images, taps, width, pixels)), 1, -1)

    regular = _plane_grid(out, stride, pad).reshape(2, -1, 1) + _plane_grid(kernel, dilation).reshape(
        2, 1, -1
    )
    runs = g.reshape(x, (images, channels // deformable_group, *space))
    columns = _sampled(g, runs, g.flip(per_output(offset, 2), 1) + g.constant(regular))
    columns = columns * per_output(mask, 1) if mask else columns
    columns = g.transpose(g.reshape(columns, (batch, group, depth, pixels, taps)), (1, 0, 3, 4, 2))
    filters = g.transpose(g.reshape(weight, (group, maps // group, depth, taps)), (0, 3, 2, 1))
    products = g.apply(
        "MatMul",
        g.reshape(columns, (group, batch * pixels, taps * depth)),
        g.reshape(filters, (group, taps * depth, maps // group)),
    )
    y = g.reshape(g.move_axis(products, 0, 1), (*leading, *out, maps))
    y = y + bias if bias else y
    return y if channel_last else g.move_axis(y, -1, -3)


@expands("PatchCorrelation")
def patch_correlation(
    g: Translator,
    x1: Tensor,
    x2: Tensor,
    patch: Ints,
    shift: Ints,
    patch_step: Ints,
    shift_step: Ints,
    padding: Ints,
) -> Tensor:
    def padded(x: Tensor, margins: Sequence[int]) -> Tensor:
        return g.pad(g.move_axis(x, -1, 1), [0, 0, *margins[::2]], [0, 0, *margins[1::2]])

    near, far = padded(x1, padding), padded(x2, [width + shift[i // 2] for i, width in enumerate(padding)])
    taps = [2 * most // step + 1 for most, step in zip(shift, shift_step, strict=True)]
    y = windows.local_product(g, near, far, None, taps, shift_step, near.shape)
    if (*patch, *patch_step) != (1, 1, 1, 1):
        y = g.apply(
            "SumPooling",
            y,
            kernel=patch,
            stride=patch_step,
            ignore_border=True,
            pad=(0, 0),
            channel_last=False,
        )
    return g.reshape(g.move_axis(y, 1, -1), (y.shape[0], *y.shape[2:], *taps))


@expands("AdaptiveSeparableConvolution")
def adaptive_separable_convolution(g: Translator, x: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    shape, taps = with_size(vertical.shape, 1, x.shape[1]), (1, horizontal.shape[1])
    terms = (
        windows.local_product(g, None, g.slice(x, 2, i, i + shape[2]), horizontal, taps, (1, 1), shape)
        * g.slice(vertical, 1, i, i + 1)
        for i in range(vertical.shape[1])
    )
    return functools.reduce(operator.add, terms)
