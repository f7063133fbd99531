"""The functions that Sony's C runtime implements, and the ids that they have in a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# How an argument is stored, as codes of `struct`. A list is a count and the number of a block.
BOOL, INT, FLOAT, INTS = "?", "i", "f", "Ii"

HIGHEST_LEVEL = 44
"""That any release of the runtime loads."""


class RuntimeFunction(NamedTuple):
    c_name: str
    ids: Sequence[tuple[int, int, int]]
    """Oldest first: an id, the API level that introduced it, and how many arguments its record holds."""
    arguments: Mapping[str, str | tuple[str, ...]]
    """A choice among strings is stored as its position."""


FUNCTIONS = {
    "Affine": RuntimeFunction("affine", [(0, 1, 1)], {"base_axis": INT}),
    "Convolution": RuntimeFunction(
        "convolution",
        [(1, 1, 5), (265, 4, 6)],
        {"base_axis": INT, "pad": INTS, "stride": INTS, "dilation": INTS, "group": INT, "channel_last": BOOL},
    ),
    "DepthwiseConvolution": RuntimeFunction(
        "depthwise_convolution",
        [(2, 1, 5)],
        {"base_axis": INT, "pad": INTS, "stride": INTS, "dilation": INTS, "multiplier": INT},
    ),
    "Deconvolution": RuntimeFunction(
        "deconvolution",
        [(3, 1, 5), (279, 8, 6), (292, 15, 7)],
        {
            "base_axis": INT,
            "pad": INTS,
            "stride": INTS,
            "dilation": INTS,
            "group": INT,
            "channel_last": BOOL,
            "output_padding": INTS,
        },
    ),
    "MaxPooling": RuntimeFunction(
        "max_pooling",
        [(5, 1, 4), (266, 4, 5)],
        {"kernel": INTS, "stride": INTS, "ignore_border": BOOL, "pad": INTS, "channel_last": BOOL},
    ),
    "AveragePooling": RuntimeFunction(
        "average_pooling",
        [(6, 1, 5), (267, 4, 6)],
        {
            "kernel": INTS,
            "stride": INTS,
            "ignore_border": BOOL,
            "pad": INTS,
            "channel_last": BOOL,
            "including_pad": BOOL,
        },
    ),
    "SumPooling": RuntimeFunction(
        "sum_pooling",
        [(8, 1, 4), (268, 4, 5)],
        {"kernel": INTS, "stride": INTS, "ignore_border": BOOL, "pad": INTS, "channel_last": BOOL},
    ),
    "Unpooling": RuntimeFunction(
        "unpooling", [(9, 1, 1), (287, 13, 2)], {"kernel": INTS, "channel_last": BOOL}
    ),
    "Sigmoid": RuntimeFunction("sigmoid", [(11, 1, 0)], {}),
    "Swish": RuntimeFunction("swish", [(12, 1, 0)], {}),
    "Tanh": RuntimeFunction("tanh", [(13, 1, 0)], {}),
    "ReLU": RuntimeFunction("relu", [(14, 1, 1)], {"inplace": BOOL}),
    "LeakyReLU": RuntimeFunction("leaky_relu", [(15, 1, 1), (128, 2, 2)], {"alpha": FLOAT, "inplace": BOOL}),
    "Softmax": RuntimeFunction("softmax", [(16, 1, 1)], {"axis": INT}),
    "ELU": RuntimeFunction("elu", [(17, 1, 1)], {"alpha": FLOAT}),
    "SELU": RuntimeFunction("selu", [(18, 1, 2)], {"scale": FLOAT, "alpha": FLOAT}),
    "CReLU": RuntimeFunction("crelu", [(19, 1, 1)], {"axis": INT}),
    "CELU": RuntimeFunction("celu", [(20, 1, 2)], {"alpha": FLOAT, "axis": INT}),
    "PReLU": RuntimeFunction("prelu", [(21, 1, 1)], {"base_axis": INT}),
    "BatchNormalization": RuntimeFunction(
        "batch_normalization",
        [(22, 1, 4), (326, 28, 6)],
        {
            "axes": INTS,
            "decay_rate": FLOAT,
            "eps": FLOAT,
            "batch_stat": BOOL,
            "no_scale": BOOL,
            "no_bias": BOOL,
        },
    ),
    "MeanSubtraction": RuntimeFunction(
        "mean_subtraction", [(23, 1, 2)], {"base_axis": INT, "update_running_mean": BOOL}
    ),
    "Sum": RuntimeFunction("sum", [(24, 1, 2)], {"axes": INTS, "keep_dims": BOOL}),
    "Add2": RuntimeFunction("add2", [(31, 1, 1)], {"inplace": BOOL}),
    "Sub2": RuntimeFunction("sub2", [(33, 1, 0), (308, 21, 1)], {"inplace": BOOL}),
    "Mul2": RuntimeFunction("mul2", [(34, 1, 0), (309, 21, 1)], {"inplace": BOOL}),
    "Div2": RuntimeFunction("div2", [(35, 1, 0), (310, 21, 1)], {"inplace": BOOL}),
    "Pow2": RuntimeFunction("pow2", [(36, 1, 0), (311, 21, 1)], {"inplace": BOOL}),
    "AddScalar": RuntimeFunction("add_scalar", [(37, 1, 1), (312, 21, 2)], {"val": FLOAT, "inplace": BOOL}),
    "MulScalar": RuntimeFunction("mul_scalar", [(38, 1, 1), (313, 21, 2)], {"val": FLOAT, "inplace": BOOL}),
    "PowScalar": RuntimeFunction("pow_scalar", [(39, 1, 1), (314, 21, 2)], {"val": FLOAT, "inplace": BOOL}),
    "RSubScalar": RuntimeFunction("r_sub_scalar", [(40, 1, 1)], {"val": FLOAT}),
    "RDivScalar": RuntimeFunction("r_div_scalar", [(41, 1, 1)], {"val": FLOAT}),
    "RPowScalar": RuntimeFunction("r_pow_scalar", [(42, 1, 1)], {"val": FLOAT}),
    "Sign": RuntimeFunction("sign", [(43, 1, 1)], {"alpha": FLOAT}),
    "Minimum2": RuntimeFunction("minimum2", [(44, 1, 0)], {}),
    "Maximum2": RuntimeFunction("maximum2", [(45, 1, 0)], {}),
    "MinimumScalar": RuntimeFunction("minimum_scalar", [(46, 1, 1)], {"val": FLOAT}),
    "MaximumScalar": RuntimeFunction("maximum_scalar", [(47, 1, 1)], {"val": FLOAT}),
    "Abs": RuntimeFunction("abs", [(68, 1, 0)], {}),
    "Exp": RuntimeFunction("exp", [(69, 1, 0)], {}),
    "Log": RuntimeFunction("log", [(70, 1, 0)], {}),
    "Identity": RuntimeFunction("identity", [(71, 1, 0)], {}),
    "BatchMatmul": RuntimeFunction("batch_matmul", [(72, 1, 2)], {"transpose_a": BOOL, "transpose_b": BOOL}),
    "Round": RuntimeFunction("round", [(73, 1, 0)], {}),
    "Concatenate": RuntimeFunction("concatenate", [(74, 1, 1)], {"axis": INT}),
    "Split": RuntimeFunction("split", [(75, 1, 1)], {"axis": INT}),
    "Stack": RuntimeFunction("stack", [(76, 1, 1)], {"axis": INT}),
    "Slice": RuntimeFunction("slice", [(77, 1, 3)], {"start": INTS, "stop": INTS, "step": INTS}),
    "Pad": RuntimeFunction(
        "pad",
        [(123, 1, 3)],
        {"pad_width": INTS, "mode": ("constant", "reflect", "repeat"), "constant_value": FLOAT},
    ),
    "Transpose": RuntimeFunction("transpose", [(78, 1, 1)], {"axes": INTS}),
    "Flip": RuntimeFunction("flip", [(81, 1, 1)], {"axes": INTS}),
    "Shift": RuntimeFunction("shift", [(82, 1, 2)], {"shifts": INTS, "border_mode": ("nearest", "reflect")}),
    "Reshape": RuntimeFunction("reshape", [(83, 1, 1), (126, 2, 2)], {"shape": INTS, "inplace": BOOL}),
    "MatrixDiag": RuntimeFunction("matrix_diag", [(84, 1, 0)], {}),
    "MatrixDiagPart": RuntimeFunction("matrix_diag_part", [(85, 1, 0)], {}),
    "Dropout": RuntimeFunction("dropout", [(86, 1, 2), (336, 34, 2)], {"p": FLOAT, "seed": INT}),
    "BinarySigmoid": RuntimeFunction("binary_sigmoid", [(105, 1, 0)], {}),
    "BinaryTanh": RuntimeFunction("binary_tanh", [(106, 1, 0)], {}),
    "BinaryConnectAffine": RuntimeFunction(
        "binary_connect_affine", [(107, 1, 1), (235, 2, 2)], {"base_axis": INT, "quantize_zero_to": FLOAT}
    ),
    "BinaryConnectConvolution": RuntimeFunction(
        "binary_connect_convolution",
        [(108, 1, 5), (233, 2, 6)],
        {
            "base_axis": INT,
            "pad": INTS,
            "stride": INTS,
            "dilation": INTS,
            "group": INT,
            "quantize_zero_to": FLOAT,
        },
    ),
    "BinaryWeightAffine": RuntimeFunction(
        "binary_weight_affine", [(109, 1, 1), (234, 2, 2)], {"base_axis": INT, "quantize_zero_to": FLOAT}
    ),
    "BinaryWeightConvolution": RuntimeFunction(
        "binary_weight_convolution",
        [(110, 1, 5), (232, 2, 6)],
        {
            "base_axis": INT,
            "pad": INTS,
            "stride": INTS,
            "dilation": INTS,
            "group": INT,
            "quantize_zero_to": FLOAT,
        },
    ),
}

CONVOLUTIONS = ("Convolution", "DepthwiseConvolution")
PRODUCTS = ("Affine", "Deconvolution", *CONVOLUTIONS)
"""Their inputs are x, a weight and a bias."""
