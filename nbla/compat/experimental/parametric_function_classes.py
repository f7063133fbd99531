"""Every layer class under one name.

These layers make their parameters when they are constructed. They belong in this module's own ``Module``,
which finds parameters among its attributes.
"""

from nbla.compat.experimental.parametric_function_class.affine import Affine, Linear
from nbla.compat.experimental.parametric_function_class.batch_normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    BatchNormalization,
)
from nbla.compat.experimental.parametric_function_class.convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvNd,
    Convolution,
)
from nbla.compat.experimental.parametric_function_class.deconvolution import (
    Deconv1d,
    Deconv2d,
    Deconv3d,
    DeconvNd,
    Deconvolution,
)
from nbla.compat.experimental.parametric_function_class.embed import Embed
from nbla.compat.experimental.parametric_function_class.module import Module

__all__ = [
    "Affine",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "BatchNormalization",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvNd",
    "Convolution",
    "Deconv1d",
    "Deconv2d",
    "Deconv3d",
    "DeconvNd",
    "Deconvolution",
    "Embed",
    "Linear",
    "Module",
]
