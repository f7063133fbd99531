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

from nbla.layers._activation import prelu
from nbla.layers._attention import multi_head_attention, transformer, transformer_decode, transformer_encode
from nbla.layers._convolution import (
    convolution,
    deconvolution,
    deformable_convolution,
    depthwise_convolution,
    depthwise_deconvolution,
)
from nbla.layers._factorized import cpd3_convolution, svd_affine, svd_convolution
from nbla.layers._layer import parametric_function_api
from nbla.layers._linear import affine, embed
from nbla.layers._low_bit import (
    binary_connect_affine,
    binary_connect_convolution,
    binary_weight_affine,
    binary_weight_convolution,
    inq_affine,
    inq_convolution,
)
from nbla.layers._normalization import (
    batch_normalization,
    fused_batch_normalization,
    group_normalization,
    instance_normalization,
    layer_normalization,
    mean_subtraction,
    rms_normalization,
    spectral_norm,
    sync_batch_normalization,
    weight_normalization,
)
from nbla.layers._quantized import (
    fixed_point_quantized_affine,
    fixed_point_quantized_convolution,
    min_max_quantize,
    min_max_quantized_affine,
    min_max_quantized_convolution,
    pow2_quantized_affine,
    pow2_quantized_convolution,
    pruned_affine,
    pruned_convolution,
)
from nbla.layers._recurrent import LSTMCell, gru, lstm, lstm_cell, rnn
from nbla.parameters.initializers import (
    ConstantInitializer,
    NormalInitializer,
    UniformInitializer,
    calc_uniform_lim_glorot,
)
from nbla.parameters.registry import get_parameter, get_parameter_or_create, parameter_scope

__all__ = [
    "ConstantInitializer",
    "LSTMCell",
    "NormalInitializer",
    "UniformInitializer",
    "affine",
    "batch_normalization",
    "binary_connect_affine",
    "binary_connect_convolution",
    "binary_weight_affine",
    "binary_weight_convolution",
    "calc_uniform_lim_glorot",
    "convolution",
    "cpd3_convolution",
    "deconvolution",
    "deformable_convolution",
    "depthwise_convolution",
    "depthwise_deconvolution",
    "embed",
    "fixed_point_quantized_affine",
    "fixed_point_quantized_convolution",
    "fused_batch_normalization",
    "get_parameter",
    "get_parameter_or_create",
    "group_normalization",
    "gru",
    "inq_affine",
    "inq_convolution",
    "instance_normalization",
    "layer_normalization",
    "lstm",
    "lstm_cell",
    "mean_subtraction",
    "min_max_quantize",
    "min_max_quantized_affine",
    "min_max_quantized_convolution",
    "multi_head_attention",
    "parameter_scope",
    "parametric_function_api",
    "pow2_quantized_affine",
    "pow2_quantized_convolution",
    "prelu",
    "pruned_affine",
    "pruned_convolution",
    "rms_normalization",
    "rnn",
    "spectral_norm",
    "svd_affine",
    "svd_convolution",
    "sync_batch_normalization",
    "transformer",
    "transformer_decode",
    "transformer_encode",
    "weight_normalization",
]
