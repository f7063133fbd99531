"""Ops on boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbla.onnx._export.builder import TO_THE_END
from nbla.onnx._export.tensor import Floats, Ints, Tensor
from nbla.onnx._export.translator import Translator, converts


@converts("RoiAlign")
def roi_align(
    g: Translator,
    x: Tensor,
    boxes: Tensor,
    output_size: Ints,
    spatial_scale: Floats,
    sampling_ratio: int,
    channel_last: bool,
) -> Tensor:
    """ONNX takes no samples in a box that is empty or back to front. So it gets a thin or a mirrored one."""
    x = g.move_axis(x, -1, 1) if channel_last else x
    scale = g.constant(spatial_scale[::-1], np.float32)
    start, end = g.slice(boxes, 1, 1, 3) * scale, g.slice(boxes, 1, 3, 5) * scale
    low, high = g.elementwise("Min", start, end), g.elementwise("Max", start, end)
    high = g.where(high > low, high, low + (abs(low) + 1) * 2**-22)
    shape = (boxes.shape[0], x.shape[1], *output_size)
    y = g.node(
        "RoiAlign",
        x,
        g.concatenate([low, high], 1),
        g.cast(g.take(boxes, 0, 1), np.int64),
        output_height=output_size[0],
        output_width=output_size[1],
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel",
        shaped=shape,
    )
    for coordinate, axis in enumerate((3, 2)):
        y = g.where(g.unsqueeze(g.take(end < start, coordinate, 1), 1, 2, 3), g.flip(y, axis), y)
        y.known_shape = shape
    return g.move_axis(y, 1, -1) if channel_last else y


@converts("ONNXNonMaxSuppression", sized_by_values=True)
def non_max_suppression(
    g: Translator,
    boxes: Tensor,
    scores: Tensor,
    center_point_box: int,
    max_output_boxes_per_class: int,
    iou_threshold: float,
    score_threshold: float,
) -> Tensor:
    """A score that equals the threshold passes here, but not in ONNX."""
    below = np.nextafter(np.float32(score_threshold), np.float32(-np.inf))
    return g.node(
        "NonMaxSuppression",
        g.number(boxes),
        g.number(scores),
        center_point_box=center_point_box,
        max_output_boxes_per_class=[max(max_output_boxes_per_class, 0)],
        iou_threshold=[iou_threshold],
        score_threshold=[below if score_threshold else -np.finfo(np.float32).tiny],
    )


def _gives_way(g: Translator, boxes: Tensor, scores: Tensor, limit: float) -> Tensor:
    """For each box and each column of ``scores``, whether a stronger box that is kept overlaps it."""
    by_class = g.move_axis(scores, 1, 2)
    _, classes, count = by_class.shape
    options: dict[str, Any] = {
        "max_output_boxes_per_class": [count],
        "iou_threshold": [min(max(limit, 0), 1)],
        "score_threshold": [0],
    }
    picks = g.node("NonMaxSuppression", boxes, by_class, center_point_box=1, **options)
    places = g.node(
        "ReduceSum", picks * g.numbers([classes * count, count, 1], np.int64), axes=[1], keepdims=0
    )
    flat = g.reshape(by_class, [math.prod(by_class.shape)])
    kept = g.node("ScatterElements", g.full(flat.shape, 0), places, g.node("Gather", flat, places))
    return scores > g.where(scores > 0, g.move_axis(g.reshape(kept, by_class.shape), 1, 2), scores)


@converts("NmsDetection2d")
def nms_detection2d(g: Translator, x: Tensor, thresh: float, nms: float, nms_per_class: bool) -> Tensor:
    boxes, objectness = g.slice(x, 2, 0, 4), g.slice(x, 2, 4, 5)
    objectness = g.where(objectness < thresh, 0, objectness)
    scores = g.slice(x, 2, 5, TO_THE_END) * objectness
    scores = g.where(scores < thresh, 0, scores)
    if not nms_per_class:
        results = g.concatenate([objectness, scores], 2)
        return g.concatenate([boxes, g.where(_gives_way(g, boxes, objectness, nms), 0, results)], 2)
    if scores.shape[2]:
        scores = g.where(_gives_way(g, boxes, scores, nms), 0, scores)
    return g.concatenate([boxes, objectness, scores], 2)
