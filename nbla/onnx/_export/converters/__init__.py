"""Converters from nbla's ops to ONNX nodes, in a file for each family. See `translator.converts`."""

from nbla.onnx._export.converters import (  # noqa: F401
    detection,
    elementwise,
    fourier,
    indexing,
    linear_algebra,
    movement,
    normalization,
    random,
    recurrent,
    reduction,
    resampling,
    selection,
    typed,
    windows,
)
