"""Detectors of objects."""

from nbla.compat.models.object_detection.yolov2 import YoloV2

__all__ = ["YoloV2"]
