"""Warping, regions and boxes, and the decoding of images."""

from __future__ import annotations

import functools
import io
import math
from typing import Any, Literal

import numpy as np
from PIL import Image

import nbla.functions as F
from nbla.graph import sizes
from nbla.onnx._import.arithmetic import cast, maximum, minimum, reduce, unary, where
from nbla.onnx._import.dtypes import FLOAT32, FLOAT64, INT64, NARROW_FLOATS
from nbla.onnx._import.movement import along, broadcast, gather, locate, move_axis, pick, reshape, stack
from nbla.onnx._import.registry import converter
from nbla.onnx._import.sampling import as_index, clamp, reflect, sample
from nbla.onnx._import.shapes import at_most
from nbla.onnx._import.tensor import Constant, Tensor, count_up, full, scalar, value_shaped

_IMAGE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@converter("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
) -> Any:
    rank, method = x.ndim - 2, mode.removeprefix("bi")
    if rank < 1 or grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    has_kernel = rank in (2, 3) and method == "linear" and padding_mode != "reflection"
    if has_kernel and x.dtype in NARROW_FLOATS and not (x.is_empty or grid.is_empty):
        outside = "zero" if padding_mode == "zeros" else "repeat"
        return F.warp_by_grid(x.variable, grid.variable, "linear", outside, bool(align_corners))
    precise = FLOAT32 if x.computes_in_float32 else FLOAT64
    margin, positions = 0 if align_corners else 0.5, []
    for axis, size in enumerate(x.shape[2:]):
        coordinate = cast(pick(grid, grid.ndim - 1, rank - 1 - axis), precise)
        position = (coordinate + 1) * ((size - 1) / 2 + margin) - margin
        if padding_mode == "reflection" and method != "cubic":
            position = reflect(position, -margin, size - 1 + margin)
        positions.append(position)
    return cast(sample(cast(x, precise), positions, method, padding_mode, margin), x.dtype)


def _box_pixels(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """From (boxes, bins, samples) for each axis to (boxes, bins, samples, bins, samples, channels)."""
    table = reshape(move_axis(x, 1, -1), (-1, x.shape[1]))
    rows, columns = (
        reshape(rows, (*rows.shape, 1, 1)),
        reshape(columns, (columns.shape[0], 1, 1, *columns.shape[1:])),
    )
    return gather(table, locate([along(images, 0, 5), rows, columns], (x.shape[0], *x.shape[2:])), 0)


def _largest_in_bins(values: Tensor) -> Tensor:
    return move_axis(reduce("Maximum2", values, [2, 4], keepdims=False), -1, 1)


def _sample_numbers(counts: Tensor) -> Tensor:
    """0, 1, ... below each count, along a last axis. The last is repeated, which does a maximum no harm."""
    most = max(int(scalar(reduce("Maximum2", counts, range(counts.ndim)))), 1)
    return minimum(cast(count_up(most), FLOAT32), maximum(counts - 1, 0))


def _bilinear_taps(
    start: Tensor, length: Tensor, bins: int, ratio: int, size: int
) -> list[tuple[Tensor, Tensor]]:
    start, step = along(start, 0, 3), along(length, 0, 3) / bins
    counts = full((1, 1, 1), ratio, FLOAT32) if ratio > 0 else maximum(unary("Ceil", step), 1)
    position = (
        start + (along(cast(count_up(bins), FLOAT32), 1, 3) + (_sample_numbers(counts) + 0.5) / counts) * step
    )
    counted = cast(position >= -1, FLOAT32) * cast(position <= size, FLOAT32)
    position = clamp(position, 0, size - 1)
    below = unary("Floor", position)
    above = (position - below) * counted
    return [(as_index(below, size), counted - above), (as_index(below + 1, size), above)]


@converter("RoiAlign", float32=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Any:
    if rois.shape[0] == 0:
        return full((0, x.shape[1], output_height, output_width), 0, x.dtype)
    left, top, right, bottom = (pick(cast(rois, FLOAT32), 1, i) * spatial_scale for i in range(4))
    width, height = right - left, bottom - top
    if coordinate_transformation_mode == "half_pixel":
        left, top = left - 0.5, top - 0.5
    else:
        width, height = maximum(width, 1), maximum(height, 1)
    if mode == "avg":
        corners = [edge + 0.5 for edge in (left, top, left + width, top + height)]
        boxes = stack([cast(images, FLOAT32), *corners], 1).variable
        y = Tensor(
            FLOAT32, F.roi_align(x.variable, boxes, (output_height, output_width), (1, 1), sampling_ratio)
        )
    else:  # ONNX takes the largest term of the interpolation, not the largest sum.
        terms = [
            _box_pixels(cast(x, FLOAT32), images, rows, columns)
            * reshape(row_weights, (*rows.shape, 1, 1, 1))
            * reshape(column_weights, (columns.shape[0], 1, 1, *columns.shape[1:], 1))
            for rows, row_weights in _bilinear_taps(top, height, output_height, sampling_ratio, x.shape[2])
            for columns, column_weights in _bilinear_taps(
                left, width, output_width, sampling_ratio, x.shape[3]
            )
        ]
        y = _largest_in_bins(functools.reduce(maximum, terms))
    if sampling_ratio <= 0:  # An empty box then has no samples.
        y = where(along(minimum(width, height) > 0, 0, 4), y, 0)
    return y.variable


@converter("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float) -> Tensor:
    if rois.shape[0] == 0:
        return full((0, x.shape[1], *pooled_shape), 0, x.dtype)
    boxes = cast(rois, FLOAT32)
    corners = Tensor(FLOAT32, F.round((boxes * spatial_scale).variable))
    indices, extents = [], []
    for column, bins, size in zip((2, 1), pooled_shape, x.shape[2:], strict=True):
        first, last = (along(pick(corners, 1, i), 0, 3) for i in (column, column + 2))
        step, number = maximum(last - first + 1, 1) / bins, along(cast(count_up(bins), FLOAT32), 1, 3)
        start = clamp(unary("Floor", number * step) + first, 0, size)
        extents.append(clamp(unary("Ceil", (number + 1) * step) + first, 0, size) - start)
        indices.append(as_index(start + _sample_numbers(extents[-1]), size))
    y = _largest_in_bins(_box_pixels(x, cast(pick(boxes, 1, 0), INT64), *indices))
    areas = extents[0] * move_axis(extents[1], 1, 2)
    return where(broadcast(reshape(areas > 0, (rois.shape[0], 1, *pooled_shape)), y.shape), y, 0)


@converter("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Literal[0, 1],
) -> Tensor:
    least = -math.inf  # A score must exceed the threshold.
    if score_threshold is not None:
        least = float(np.nextafter(np.float32(scalar(score_threshold)), np.float32(math.inf)))
    most = sizes.minimum(scalar(most_per_class or 0), boxes.shape[1])
    overlap = scalar(iou_threshold or 0)

    def picks(corners: Any, ratings: Any) -> Any:
        return F.onnx_non_max_suppression(corners, ratings, center_point_box, most, overlap, least)

    limits = 0, max(map(at_most, scores.shape))
    return value_shaped(INT64, picks, boxes.variable, scores.variable, limits=limits)


@converter("ImageDecoder")
def decode_image(encoded: Tensor, *, pixel_format: Literal["RGB", "BGR", "Grayscale"]) -> Tensor:
    """Pillow decodes it while the graph is built, since the image's shape is not known before."""
    is_grey = pixel_format == "Grayscale"
    try:
        with Image.open(io.BytesIO(encoded.value.tobytes()), formats=_IMAGE_FORMATS) as image:
            values = np.array(image.convert("L" if is_grey else "RGB"))
    except (OSError, SyntaxError):  # The specification asks for an empty result.
        return full((0, 0, 1 if is_grey else 3), 0, encoded.dtype)
    return Constant(values[..., None] if is_grey else values[..., ::-1] if pixel_format == "BGR" else values)
