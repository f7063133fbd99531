"""Bounding boxes, and the grids of targets that a one-stage detector learns them from.

A box is a row of class, centre x, centre y, width and height, the last four as fractions of the image.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nbla.formats import FormatError, reading
from nbla.formats.table import decode_table

Boxes = NDArray[np.float64]
Frame = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the image."""


def read_boxes(path: Path, classes: int) -> Boxes:
    """A file with a box on each line. An image without such a file shows no object."""
    if not path.exists():
        return np.zeros((0, 5))
    boxes = []
    with reading(path) as stream:
        for number, line in enumerate(decode_table(stream.read()).text.splitlines(), 1):
            if not line.strip():
                continue
            try:
                label, x, y, width, height = map(float, line.replace(",", ".").split())
            except ValueError:
                raise FormatError(
                    f"line {number} must be 'class x y width height', got {line[:60]!r}"
                ) from None
            if label not in range(classes):
                raise FormatError(f"line {number} has class {label:g}, but --num_class is {classes}")
            if not (0 <= x <= 1 and 0 <= y <= 1 and 0 < width <= 2 and 0 < height <= 2):
                raise FormatError(f"line {number} must give the box in fractions of the image, from 0 to 1")
            boxes.append((label, x, y, width, height))
    return np.array(boxes).reshape(-1, 5)


def reframe(boxes: Boxes, frame: Frame) -> Boxes:
    """The parts of the boxes that lie within ``frame``, as fractions of it."""
    corner, extent = frame[:2], np.subtract(frame[2:], frame[:2])
    centres, sizes = (boxes[:, 1:3] - corner) / extent, boxes[:, 3:] / extent
    low, high = np.clip(centres - sizes / 2, 0, 1), np.clip(centres + sizes / 2, 0, 1)
    visible: Boxes = np.hstack([boxes[:, :1], (low + high) / 2, high - low])[(high > low).all(axis=1)]
    return visible


def _overlaps(sizes: Boxes, anchors: Boxes) -> Boxes:
    """Intersection over union of each size with each anchor, as if they had one centre."""
    shared = np.minimum(sizes[:, None], anchors).prod(axis=2)
    overlaps: Boxes = shared / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - shared)
    return overlaps


def find_anchors(sizes: Boxes, count: int) -> Boxes:
    """Typical widths and heights, smallest first: k-means by overlap, from quantiles of the area."""
    by_area = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    anchors: Boxes = by_area[(2 * np.arange(count) + 1) * len(sizes) // (2 * count)]
    for _ in range(100):
        nearest = _overlaps(sizes, anchors).argmax(axis=1)
        before = anchors.copy()
        for index in np.unique(nearest):
            anchors[index] = sizes[nearest == index].mean(axis=0)
        if np.array_equal(anchors, before):
            break
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]


def targets(boxes: Boxes, anchors: Boxes, rows: int, columns: int) -> tuple[NDArray[np.int64], Boxes]:
    """Classes as (anchors * rows, columns) and regions as (anchors * rows, columns * 4).

    A box goes to the cell of its centre, under the free anchor that fits best. Its region is the centre
    within that cell, and the logarithms of its size in cells. Elsewhere the class is -1.
    """
    labels = np.full((len(anchors), rows, columns), -1)
    regions = np.zeros((*labels.shape, 4))
    for (label, x, y, width, height), fits in zip(boxes, _overlaps(boxes[:, 3:], anchors), strict=True):
        column, row = min(int(x * columns), columns - 1), min(int(y * rows), rows - 1)
        free = labels[:, row, column] < 0
        if free.any():
            cell = int(np.where(free, fits, -1).argmax()), row, column
            labels[cell] = label
            regions[cell] = (
                x * columns - column,
                y * rows - row,
                math.log(width * columns),
                math.log(height * rows),
            )
    return labels.reshape(-1, columns), regions.reshape(-1, columns * 4)
