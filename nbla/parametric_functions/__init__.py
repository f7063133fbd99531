"""Layers: functions that make their own parameters on first use and find them again by name.

Their common arguments:

name
    A scope around the layer's parameters, so ``affine(x, 10, name="fc")`` uses ``fc/affine/W``.
    Two calls with the same name and scope share their parameters.
w_init, b_init and the like
    An initializer or an array. By default weights are uniform with Glorot's limits and biases zero.
rng
    The ``RandomState`` of the default initializers, in place of `nbla.random.prng`.
fix_parameters
    Send no gradient to the parameters through this use of them.
apply_w, apply_b
    A function that the weight or bias passes through, inside the layer's scope: `spectral_norm`, say.
base_axis
    The axes before it are batch axes.
"""

from nbla.initializer import (
    ConstantInitializer,
    NormalInitializer,
    UniformInitializer,
    calc_uniform_lim_glorot,
)
from nbla.parameter import get_parameter, get_parameter_or_create, parameter_scope
from nbla.parametric_functions._convolution import convolution, deconvolution
from nbla.parametric_functions._layer import parametric_function_api
from nbla.parametric_functions._linear import affine, embed
from nbla.parametric_functions._normalization import batch_normalization

__all__ = [
    "ConstantInitializer",
    "NormalInitializer",
    "UniformInitializer",
    "affine",
    "batch_normalization",
    "calc_uniform_lim_glorot",
    "convolution",
    "deconvolution",
    "embed",
    "get_parameter",
    "get_parameter_or_create",
    "parameter_scope",
    "parametric_function_api",
]
