"""The ops of the domain com.microsoft, for which ONNX Runtime is the judge."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import nbla.onnx
from nbla.onnx._import.registry import MICROSOFT, foreign_ops
from onnx_models import one_node

rng = np.random.default_rng(0)


def floats(*shape):
    return np.float32(rng.standard_normal(shape))


def unsigned(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def signed(*shape):
    """Within 7 bits, since ONNX Runtime's sums may saturate."""
    return rng.integers(-64, 64, shape, np.int8)


def scales(*shape):
    return np.float32(rng.uniform(0.01, 0.02, shape))


def quantized(*shape):
    return unsigned(*shape), scales(), np.uint8(rng.integers(100, 150))


RESULT = np.float32(0.03), np.uint8(120)
SHARES = np.float32(1 / 256), np.uint8(0)
TOKENS, SEGMENTS, MASK = (
    np.int32([[3, 9, 0], [1, 1, 7]]),
    np.int32([[0, 1, 1], [0, 0, 1]]),
    np.int32([[1, 1, 1], [1, 1, 0]]),
)
ATTENDED = floats(2, 3, 32), floats(32, 96) / 4, floats(96)
BYTE_TABLES = unsigned(40, 32), unsigned(5, 32), unsigned(2, 32), unsigned(32), unsigned(32)

# The op, its inputs, and its attributes.
CASES = [
    ("LayerNormalization", [floats(2, 3, 8), floats(8), floats(8)], {}),
    ("SimplifiedLayerNormalization", [floats(2, 3, 8), floats(3, 8)], {"axis": 1}),
    ("FusedGemm", [floats(2, 3), floats(4, 3), floats(4)], {"transB": 1, "activation": "Relu"}),
    ("FusedGemm", [floats(2, 3), floats(3, 4)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    (
        "FusedConv",
        [floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3), floats(1, 3, 2, 2)],
        {"activation": "Tanh"},
    ),
    (
        "FusedConv",
        [floats(1, 2, 4, 4), floats(3, 2, 3, 3)],
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    ("Gelu", [floats(2, 5)], {}),
    ("BiasGelu", [floats(2, 5), floats(5)], {}),
    ("FastGelu", [floats(2, 5), floats(5)], {}),
    ("QuickGelu", [floats(2, 5)], {}),
    ("FusedMatMul", [floats(2, 4, 3), floats(2, 5, 4)], {"transA": 1, "transB": 1, "alpha": 0.3}),
    ("FusedMatMul", [floats(3, 2, 4), floats(5, 2, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("SkipLayerNormalization", [floats(2, 3, 8), floats(2, 3, 8), floats(8), floats(8), floats(8)], {}),
    ("SkipSimplifiedLayerNormalization", [floats(2, 3, 8), floats(2, 3, 8), floats(8)], {"epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [TOKENS, SEGMENTS, floats(10, 8), floats(5, 8), floats(2, 8), floats(8), floats(8), MASK],
        {"outputs": 3},
    ),
    ("Attention", [*ATTENDED, MASK], {"num_heads": 4}),
    ("Attention", [*ATTENDED, np.int32([3, 1])], {"num_heads": 2, "scale": 0.1}),
    ("Attention", [*ATTENDED, np.int32([3, 2, 1, 0])], {"num_heads": 2, "qkv_hidden_sizes": [40, 40, 16]}),
    ("Attention", [*ATTENDED, None, None, floats(1, 2, 3, 3)], {"num_heads": 2}),
    (
        "Attention",
        [*ATTENDED, None, floats(2, 2, 4, 5, 8)],
        {"num_heads": 4, "unidirectional": 1, "outputs": 2},
    ),
    ("QuantizeLinear", [floats(2, 5), *RESULT], {}),
    ("DequantizeLinear", [*quantized(2, 5)], {}),
    ("DynamicQuantizeMatMul", [floats(2, 3, 600), signed(600, 9), scales(9), signed(9) // 16, floats(9)], {}),
    ("MatMulIntegerToFloat", [unsigned(3, 60), signed(60, 20), scales(), scales(20), np.uint8(7)], {}),
    (
        "QGemm",
        [*quantized(3, 60), signed(20, 60), scales(20), signed(20) // 16, np.int32(signed(20)) * 99],
        {"transB": 1, "alpha": 0.5},
    ),
    ("QGemm", [*quantized(6, 3), signed(6, 4), scales(), np.int8(0), None, *RESULT], {"transA": 1}),
    ("QLinearAdd", [*quantized(4, 5), *quantized(5), *RESULT], {}),
    ("QLinearMul", [*quantized(4, 5), *quantized(4, 5), *RESULT], {}),
    ("QLinearSigmoid", [*quantized(4, 5), *SHARES], {}),
    ("QLinearLeakyRelu", [*quantized(4, 5), *RESULT], {"alpha": 0.2}),
    ("QLinearSoftmax", [*quantized(2, 4, 5), *SHARES], {"opset": 13, "axis": 1}),
    ("QLinearGlobalAveragePool", [*quantized(2, 3, 4, 5), *RESULT], {"channels_last": 1}),
    ("QLinearAveragePool", [*quantized(2, 3, 6, 5), *RESULT], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ("QLinearConcat", [*RESULT, *quantized(2, 3), *quantized(2, 4)], {"axis": -1}),
    ("QLinearWhere", [floats(2, 3) > 0, *quantized(2, 3), *quantized(2, 3), *RESULT], {}),
    (
        "QAttention",
        [unsigned(2, 3, 32), signed(32, 96), floats(96), scales(), scales(), MASK, np.uint8(128)],
        {"num_heads": 4},
    ),
    (
        "QEmbedLayerNormalization",
        [TOKENS, SEGMENTS, *BYTE_TABLES, MASK, *scales(5), *unsigned(5)],
        {"outputs": 2},
    ),
    (
        "MatMulNBits",
        [floats(3, 90), unsigned(24, 3, 16), scales(24, 3), unsigned(24, 2)],
        {"K": 90, "N": 24, "block_size": 32},
    ),
    (
        "MatMulNBits",
        [floats(3, 32), unsigned(5, 2, 16), scales(5, 2), None, None, floats(5)],
        {"K": 32, "N": 5, "block_size": 16, "bits": 8},
    ),
]


def model_of(op, inputs, attributes):
    """All inputs but the first data are constants."""
    first = 2 if op == "QLinearConcat" else 0
    own = {name: value for name, value in attributes.items() if name != "opset"}
    constant = set(range(len(inputs))) - {first}
    proto, feeds = one_node(op, inputs, opset=1, domain=MICROSOFT, constant=constant, **own)
    proto.opset_import.append(helper.make_opsetid("", 14))
    if op in ("LayerNormalization", "SimplifiedLayerNormalization"):  # ONNX has neither in that opset.
        proto.graph.node[0].domain = ""
    if "opset" in attributes:
        proto.graph.node[0].attribute.append(helper.make_attribute("opset", attributes["opset"]))
    return proto, feeds


@pytest.mark.parametrize("op, inputs, attributes", CASES, ids=[case[0] for case in CASES])
def test_against_onnx_runtime(op, inputs, attributes):
    proto, feeds = model_of(op, inputs, attributes)
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    for y, wanted in zip(nbla.onnx.load(proto).run(feeds).values(), expected, strict=True):
        assert (y.dtype, y.shape) == (wanted.dtype, wanted.shape)
        if y.dtype == np.uint8:  # Near a tie, the order of the scalings decides.
            distances = np.abs(np.int32(y) - wanted)
            assert distances.max() <= 1 and distances.mean() < 0.1
        else:
            np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-4)


def test_each_op_has_a_case():
    assert {case[0] for case in CASES} == {"LayerNormalization", *(op for _, op in foreign_ops())}


@pytest.mark.parametrize(
    "attributes, message",
    [
        ({"num_heads": 4, "do_rotary": 1}, "do_rotary=1 is not supported"),
        ({"num_heads": 4, "window": 1}, "there is no attribute 'window'"),
        ({"num_heads": 4.0}, "'num_heads' must have the type INT"),
        ({}, "lacks its attribute 'num_heads'"),
        ({"num_heads": 5}, "do not split into 5 heads"),
    ],
)
def test_bad_attributes(attributes, message):
    proto, feeds = model_of("Attention", ATTENDED, attributes)
    with pytest.raises(ValueError, match=message):
        nbla.onnx.load(proto).run(feeds)
