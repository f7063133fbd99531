"""Images on their way into a detector, and boxes on their way out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.compat.models.fitting import fitted_size
from nbla.compat.models.object_detection.draw_utils import DrawBoundingBoxes
from nbla.data.images import imresize

_GREY = 127


def letterbox(img_orig: NDArray[Any], h: int, w: int) -> tuple[NDArray[Any], int, int]:
    """The image, fitted and centred on a grey ground of ``h`` by ``w``; then its new width and height."""
    height, width = fitted_size(img_orig.shape, h, w)
    top, left = (h - height) // 2, (w - width) // 2
    ground = np.full((h, w, 3), _GREY, np.uint8)
    ground[top : top + height, left : left + width] = imresize(img_orig, (width, height))
    return ground, width, height


def apply_inverse_letterbox_coordinate_transform(
    bboxes: NDArray[Any], im_w: int, im_h: int, letterbox_w: float, letterbox_h: float
) -> NDArray[Any]:
    """Boxes in the pixels of the original image, from boxes in shares of the ground.

    Args:
        bboxes: Rows that start with the centre's x and y, the width and the height.
        letterbox_w, letterbox_h: The share of the ground that the image covers.
    """
    boxes = np.array(bboxes)
    covered, size = np.array([letterbox_w, letterbox_h]), np.array([im_w, im_h])
    boxes[:, :2] = (boxes[:, :2] - (1 - covered) / 2) / covered * size
    boxes[:, 2:4] = boxes[:, 2:4] / covered * size
    return boxes


class LetterBoxTransform:
    """The `letterbox` of an image, as ``image``, and the way back for the boxes that are found in it."""

    def __init__(self, image: NDArray[Any], height: int, width: int) -> None:
        self.height, self.width = height, width
        self.im_h, self.im_w = image.shape[:2]
        self.image, self.new_w, self.new_h = letterbox(image, height, width)

    def inverse_coordinate_transform(self, coords: NDArray[Any]) -> NDArray[Any]:
        """The boxes in the pixels of the original image."""
        covered = (self.new_w / self.width, self.new_h / self.height)
        return apply_inverse_letterbox_coordinate_transform(coords, self.im_w, self.im_h, *covered)


def draw_bounding_boxes(
    img: NDArray[Any],
    bboxes: NDArray[Any],
    names: Sequence[str],
    colors: Sequence[Sequence[int]] | None = None,
    thresh: float = 0.5,
) -> NDArray[Any]:
    """A copy of the image with a labelled frame for each box in which a class scores above ``thresh``.

    Args:
        bboxes: Rows of the centre, width and height in pixels, the objectness and a score for each class.
        colors: An RGB triple for each class.
    """
    if colors is None:
        colors = np.random.RandomState(0).randint(0, 256, (len(names), 3)).tolist()
    picture = DrawBoundingBoxes(img, colors)
    height, width = img.shape[:2]
    for box in np.asarray(bboxes):
        found = np.flatnonzero(box[5:] > thresh).tolist()
        if found:
            label = ", ".join(f"{names[index]}: {box[5 + index]:.2%}" for index in found)
            print(f"[INFO] {label}")
            corners = np.clip([box[:2] - box[2:4] / 2, box[:2] + box[2:4] / 2], 0, (width - 1, height - 1))
            picture.draw(corners.ravel().astype(int).tolist(), found[0], label)
    return picture.get()
