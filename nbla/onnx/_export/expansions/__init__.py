"""Composites where some size is free, in a file for each family. See `translator.expands`.

The core expands a composite for plain sizes, and most expansions build those in. Those listed here do not, so
they hold for all sizes: they emit only formulas, transpositions and other ops with the caller's arguments.
"""

from nbla.onnx._export.expansions import images, indexing, layers, movement, reduction, signals  # noqa: F401
from nbla.onnx._export.translator import SIZE_BLIND

_BLIND_TO_ALL_INPUTS = """
    AddN After Assign BatchCholesky BatchMatmul BoolFill CELU CReLU CategoricalCrossEntropy ClipGradByNorm
    ClipGradByValue DequantizeLinear FixedPointQuantize FusedBatchNormalization FusedConvolution
    InstanceNormalization LayerNormalization MulN Pow2Quantize QuantizeLinear Sink SoftmaxCrossEntropy
    StraightThrough SyncBatchNormalization TensorNormalization TopKGrad TypedGather WeightStandardization
"""
_BLIND_TO_FIRST_INPUT = """
    BinaryConnectAffine BinaryConnectConvolution BinaryWeightAffine BinaryWeightConvolution
    DepthwiseConvolution DepthwiseDeconvolution INQAffine INQConvolution MinMaxQuantize PReLU
"""

SIZE_BLIND.update(dict.fromkeys(_BLIND_TO_ALL_INPUTS.split()))
SIZE_BLIND.update(dict.fromkeys(_BLIND_TO_FIRST_INPUT.split(), 1))
