"""The choice of an image library, which programs make by name. Pillow serves every name."""

import sys

from nbla.base.logger import logger

_PILLOW = ("PilBackend", "pil")
_OTHERS = ("Cv2Backend", "cv2", "PngBackend", "pypng")
_chosen = ""

backend_manager = sys.modules[__name__]
"""Programs call the functions below on an object of this name too."""


def get_available_backends() -> list[str]:
    """Always ``["PilBackend"]``."""
    return ["PilBackend"]


def get_backend() -> str:
    """``"PilBackend"`` once one has been set, and before that an empty string."""
    return _chosen


def set_backend(backend: str) -> None:
    """Accept the name of any of nnabla's backends, with a warning unless it is Pillow's."""
    global _chosen
    if backend in _OTHERS:
        logger.warning("Images are read and resized with Pillow, not with %s.", backend)
    elif backend not in _PILLOW:
        raise ValueError(f"there is no image backend {backend!r}; use 'PilBackend'")
    _chosen = "PilBackend"
