"""Frames and labels on an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_LINE_WIDTH = 3


class DrawBoundingBoxes:
    """Draws on a copy of an RGB image. ``colors`` has a triple for each class."""

    def __init__(self, img: NDArray[Any], colors: Sequence[Sequence[int]]) -> None:
        self._image = Image.fromarray(np.array(img))
        self._colors = colors

    def draw(self, bbox: Sequence[int], det_ind: int, label: str) -> None:
        """Frame (left, top, right, bottom) in the colour of the class ``det_ind``, with ``label`` inside."""
        pen, color = ImageDraw.Draw(self._image), tuple(map(int, self._colors[det_ind]))
        left, top, right, bottom = bbox
        pen.rectangle((left, top, right, bottom), outline=color, width=_LINE_WIDTH)
        corner = (left + _LINE_WIDTH, top + _LINE_WIDTH)
        pen.rectangle(pen.textbbox(corner, label), fill=color)
        pen.text(corner, label, fill="black" if sum(color) > 3 * 127 else "white")

    def get(self) -> NDArray[Any]:
        """The image as it is now."""
        return np.array(self._image)
