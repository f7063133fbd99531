"""Images on their way into DeepLabV3+, and maps of classes on their way out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.compat.models.fitting import fitted_size
from nbla.compat.models.semantic_segmentation.image_preprocess import preprocess_image_and_label
from nbla.data.images import imresize, imsave

_CLASSES = 21


def get_color() -> NDArray[Any]:
    """PASCAL VOC's RGB triple for each class. Bit 3 i + c of the class is bit 7 - i of the channel c."""
    classes, channels = np.arange(_CLASSES)[:, None], np.arange(3)
    return 128 * (classes >> channels & 1) + 64 * (classes >> (3 + channels) & 1)


def pre_process_image(image: NDArray[Any], target_h: int, target_w: int) -> NDArray[Any]:
    """The network's input, of shape (1, 3, target_h, target_w), for an image of shape (height, width, 3)."""
    return preprocess_image_and_label(image, target_w, target_h).transpose(2, 0, 1)[None]


def post_process_image(
    output: NDArray[Any], image: NDArray[Any], target_size: tuple[int, int]
) -> NDArray[Any]:
    """The class of each pixel of ``image``, from the class of each pixel of the network's input."""
    height, width = fitted_size(image.shape, *target_size)
    classes = imresize(output[:height, :width].astype(np.uint8), image.shape[1::-1], interpolate="nearest")
    return classes.astype(np.float32)


def save_image(image_path: str, label: NDArray[Any], color_map: NDArray[Any] | None = None) -> None:
    """Write a map of classes as a picture, in the colours of ``color_map`` or else of `get_color`."""
    colors = np.asarray(get_color() if color_map is None else color_map, np.uint8)
    imsave(image_path, colors[label.astype(int)])


class ProcessImage:
    """The three steps for one image, in turn: `pre_process`, `post_process` and `save_segmentation_image`."""

    def __init__(self, image: NDArray[Any], target_h: int, target_w: int) -> None:
        self.image, self.target_h, self.target_w = image, target_h, target_w
        self._classes: NDArray[Any] | None = None

    def pre_process(self) -> NDArray[Any]:
        """See `pre_process_image`."""
        return pre_process_image(self.image, self.target_h, self.target_w)

    def post_process(self, output: NDArray[Any]) -> NDArray[Any]:
        """See `post_process_image`."""
        self._classes = post_process_image(output, self.image, (self.target_h, self.target_w))
        return self._classes

    def save_segmentation_image(self, path: str, color_map: NDArray[Any] | None = None) -> None:
        """Write the last result of `post_process`, as `save_image` does."""
        if self._classes is None:
            raise RuntimeError("save_segmentation_image: call post_process first")
        save_image(path, self._classes, color_map)
