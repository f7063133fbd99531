"""Models that give each pixel a class."""

from nbla.compat.models.semantic_segmentation.deeplabv3plus import DeepLabV3plus

__all__ = ["DeepLabV3plus"]
