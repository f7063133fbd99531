"""The converters, in a file for each family of ops. `registry` says what a converter is."""

from nbla.onnx._import.ops import (  # noqa: F401
    activation,
    classical,
    constants,
    containers,
    control,
    convolution,
    elementwise,
    indexing,
    matmul,
    normalization,
    packed,
    pooling,
    quantization,
    random,
    recurrent,
    reduction,
    resize,
    shape,
    signal,
    vision,
)
