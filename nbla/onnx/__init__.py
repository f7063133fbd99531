"""Models in ONNX's format, in and out. docs/onnx.md is the manual."""

# ruff: noqa: E402
from nbla.base.extras import import_extra

import_extra("onnx", "onnx", "nbla.onnx")

from nbla.onnx import backend
from nbla.onnx._export import export
from nbla.onnx._graph import Graph
from nbla.onnx._import.program import Signature, UnsupportedError
from nbla.onnx._model import Model, load

__all__ = ["Graph", "Model", "Signature", "UnsupportedError", "backend", "export", "load"]
