"""The steps from an image of shape (height, width, 3) to the input of DeepLabV3+."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla.compat.models.fitting import fitted_size
from nbla.data.images import imresize

_MIDDLE = 127.5


def cast(image: NDArray[Any]) -> NDArray[Any]:
    """As float32."""
    return image.astype(np.float32)


def zero_mean_unit_range(image: NDArray[Any]) -> NDArray[Any]:
    """From [0, 255] to [-1, 1]."""
    return np.asarray(image / _MIDDLE - 1)


def resize(image: NDArray[Any], desired_size: tuple[int, int]) -> NDArray[Any]:
    """The image, scaled to fit within (height, width)."""
    return imresize(image, fitted_size(image.shape, *desired_size)[::-1])


def pad(
    image: NDArray[Any], desired_size: tuple[int, int] = (513, 513), value: float | None = None
) -> NDArray[Any]:
    """The image, with grey or ``value`` added below and to the right until it has (height, width)."""
    added = [(0, max(wanted - side, 0)) for wanted, side in zip(desired_size, image.shape, strict=False)]
    return np.pad(
        image, added + [(0, 0)] * (image.ndim - 2), constant_values=_MIDDLE if value is None else value
    )


def preprocess_image_and_label(
    image: NDArray[Any], target_width: int = 513, target_height: int = 513
) -> NDArray[Any]:
    """All the steps: scaled, padded, and from -1 to 1."""
    size = (target_height, target_width)
    return zero_mean_unit_range(pad(resize(cast(image), size), size))
