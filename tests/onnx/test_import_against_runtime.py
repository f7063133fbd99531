"""Seeded draws of attributes, shapes, dtypes and opsets, for which ONNX Runtime is the judge.

ONNX's node tests have a few rows for each op, all in the newest opset and with no constant inputs.
"""

import os

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

import nbla as nn
import nbla.onnx
from nbla.onnx._import.ops.packed import _FORMATS
from onnx_models import one_node

DRAWS = int(os.environ.get("NBLA_ONNX_DRAWS", 25))
INTEGERS = ["int8", "uint8", "int32", "int64"]
NUMBERS = ["float32", "float64", "int32", "int64"]


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def shape(self, least_rank=1, least=1):
        return self.ints(least, 4, self.ints(least_rank, 4))

    def array(self, shape, dtype="float32"):
        """Integers are small, or else near the ends of their range."""
        if dtype.startswith("float"):
            return self.rng.standard_normal(shape).astype(dtype)
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        limits = np.iinfo(dtype)
        low, high = self.one((max(limits.min, -5), 5), (limits.min, limits.max), (limits.max - 9, limits.max))
        return self.rng.integers(low, high, shape, dtype, endpoint=True)

    def broadcastable(self, shape):
        return [self.one(size, size, 1) for size in shape][self.ints(0, len(shape)) :]

    def axis(self, rank):
        return self.ints(-rank, rank - 1)

    def window(self, rank, dilated=True):
        kernel = self.ints(1, 3, rank)
        attributes = {"kernel_shape": kernel, "strides": self.ints(1, 3, rank)}
        if self.one(0, 0, 1):
            return attributes | {
                "auto_pad": self.one("SAME_UPPER", "SAME_LOWER", "VALID"),
                "strides": [self.ints(1, k) for k in kernel],
            }
        attributes["pads"] = [self.ints(0, size - 1) for size in kernel * 2]
        return attributes | ({"dilations": self.ints(1, 2, rank)} if dilated and self.one(0, 1) else {})


def binary(d):
    op, shape = d.one("Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "GreaterOrEqual"), d.shape(0, 0)
    dtype = d.one(*NUMBERS, *INTEGERS)
    return op, [d.array(d.broadcastable(shape), dtype) for _ in range(2)], {}


def division(d):
    shape, dtype = d.shape(0), d.one(*NUMBERS, "uint64")
    divisor = d.array(d.broadcastable(shape), dtype)
    operands = [d.array(shape, dtype), np.where((divisor == 0) | (divisor == -1), 3, divisor).astype(dtype)]
    return d.one(("Div", operands, {}), ("Mod", operands, {"fmod": int(dtype.startswith("float"))}))


def cast(d):
    source = d.one(*NUMBERS, *INTEGERS, "bool", "float16", "uint64")
    targets = (1, 3, 6, 7, 9, 10, 11) if source.startswith("float") else (1, 2, 3, 5, 6, 7, 9, 11, 12, 13)
    x = d.array(d.shape(0), source)
    return "Cast", [x * x.dtype.type(9) if source.startswith("float") else x], {"to": d.one(*targets)}


def reduction(d):
    op = d.one("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    x = d.array(d.shape(), d.one(*NUMBERS) if op in ("Max", "Min") else d.one("float32", "float64"))
    axes = sorted({axis - x.ndim * d.one(0, 1) for axis in set(d.ints(0, x.ndim - 1, 2))})
    if d.one(0, 1):
        return "Reduce" + op, [x], {"axes": axes, "keepdims": d.one(0, 1), "opset": 12}
    given = np.int64(d.one(axes, axes, []))
    return "Reduce" + op, [x, given], {"keepdims": d.one(0, 1)}


def search(d):
    x = d.array(d.shape(), d.one("float32", "float64", "int32", "int64"))
    axis = d.axis(x.ndim)
    x = np.round(x) if d.one(0, 1) else x  # for ties
    return d.one(
        (
            d.one("ArgMax", "ArgMin"),
            [x],
            {"axis": axis, "keepdims": d.one(0, 1), "select_last_index": d.one(0, 1)},
        ),
        ("TopK", [x, [d.ints(0, x.shape[axis])]], {"axis": axis, "largest": d.one(0, 1), "outputs": 2}),
        ("CumSum", [x, axis], {"exclusive": d.one(0, 1), "reverse": d.one(0, 1)}),
        ("Unique", [x + 0], {"sorted": d.one(0, 1), "outputs": 4} | d.one({}, {"axis": axis})),
        ("NonZero", [x], {}),
        ("Compress", [x, d.array([x.shape[axis]], "bool")], {"axis": axis}),
    )


def softmax(d):
    x = d.array(d.shape(), d.one("float32", "float64"))
    op = d.one("Softmax", "LogSoftmax", "Hardmax") if x.dtype == "float32" else d.one("Softmax", "LogSoftmax")
    return op, [x], {"axis": d.axis(x.ndim), "opset": d.one(11, 13)}


def slicing(d):
    x = d.array(d.shape(), d.one(*NUMBERS, "bool"))
    axes = d.rng.permutation(x.ndim)[: d.ints(1, x.ndim)].tolist()
    starts, ends = d.ints(-6, 6, len(axes)), [d.one(d.ints(-6, 6), -(2**63)) for _ in axes]
    if d.one(0, 0, 1):
        return "Slice", [x], {"starts": starts, "ends": ends, "axes": axes, "opset": 9}
    return "Slice", [x, starts, ends, axes, [d.one(-3, -1, 1, 1, 2) for _ in axes]], {}


def movement(d):
    x = d.array(d.shape(2), d.one(*NUMBERS, "bool", "uint8"))
    axis = d.axis(x.ndim)
    other = d.array(np.take(x, [0] * d.ints(0, 2), axis).shape, x.dtype.name)
    return d.one(
        ("Transpose", [x], {"perm": d.rng.permutation(x.ndim).tolist()}),
        ("Concat", [x, other, x], {"axis": axis}),
        ("Tile", [x, d.ints(0, 3, x.ndim)], {}),
        ("Expand", [d.array(d.broadcastable(x.shape), x.dtype.name), x.shape], {}),
        ("Flatten", [x], {"axis": axis}),
        ("Split", [x], {"split": [1, x.shape[axis] - 1], "axis": axis, "outputs": 2, "opset": 11}),
        ("Unsqueeze", [x], {"axes": [x.ndim + 1, 0], "opset": 7}),
        ("Trilu", [x, d.ints(-3, 3)], {"upper": d.one(0, 1)}),
        (
            "Where",
            [d.array(d.broadcastable(x.shape), "bool"), x, d.array(d.broadcastable(x.shape), x.dtype.name)],
            {},
        ),
    )


def padding(d):
    x, mode = d.array(d.shape(least=3), d.one(*NUMBERS)), d.one("constant", "reflect", "edge", "wrap")
    pads = d.ints(-1 if mode == "constant" else 0, 2, 2 * x.ndim)
    if x.dtype == "float32" and mode != "wrap" and d.one(0, 1):
        return "Pad", [x], {"pads": pads, "mode": mode, "value": 1.5, "opset": 7}
    return "Pad", [x, pads, d.array((), x.dtype.name)], {"mode": mode}


def indexing(d):
    x = d.array(d.shape(), d.one(*NUMBERS))
    axis, depth = d.axis(x.ndim), d.ints(1, x.ndim)
    size, reduction = x.shape[axis], d.one("add", "mul", "max", "min")
    elements = d.rng.integers(-size, size, [d.ints(1, n) for n in x.shape])
    coordinates = np.stack([d.rng.integers(-n, n, 3) for n in x.shape[:depth]], -1)
    updates = d.array((3, *x.shape[depth:]), x.dtype.name)
    return d.one(
        (
            "Gather",
            [x, d.rng.integers(-size, size, d.shape(0)[:2]).astype(d.one("int32", "int64"))],
            {"axis": axis},
        ),
        ("GatherElements", [x, elements], {"axis": axis}),
        ("GatherND", [x, coordinates], {}),
        (
            "ScatterElements",
            [x, elements, d.array(elements.shape, x.dtype.name)],
            {"axis": axis, "reduction": reduction},
        ),
        ("ScatterND", [x, coordinates, updates], {"reduction": reduction}),
        ("ScatterND", [x, coordinates[:1], updates[:1]], {}),
    )


def products(d):
    dtype, batch, (m, k, n) = d.one(*NUMBERS), d.shape(0)[:2], d.ints(1, 5, 3)
    a = d.array(d.one([k], [*d.broadcastable(batch), m, k]), dtype)
    b = d.array(d.one([k], [*d.broadcastable(batch), k, n]), dtype)
    flips, factors = {"transA": 1, "transB": 1}, {"alpha": d.one(1.0, 0.5), "beta": d.one(1.0, 0.0, 2.0)}
    equation, shapes = d.one(
        ("bij,bjk->kib", [(2, m, k), (2, k, n)]),
        ("iij,jk", [(m, m, k), (k, n)]),
        ("...i,...i,j->j...", [(2, 3, k), (2, 3, k), (n,)]),
        ("ij->", [(m, n)]),
    )
    return d.one(
        ("MatMul", [a, b], {}),
        ("Gemm", [d.array((k, m)), d.array((n, k)), d.array(d.broadcastable((m, n)))], flips | factors),
        ("Einsum", [(d.array(shape) * 9).astype(dtype) for shape in shapes], {"equation": equation}),
    )


def convolution(d):
    rank, group = d.ints(1, 3), d.one(1, 2)
    window, x = d.window(rank), d.array([2, 2 * group, *d.ints(5, 8, rank)])
    if d.one(0, 1):
        weight = d.array([3 * group, 2, *window["kernel_shape"]])
        return "Conv", [x, weight, d.one(None, d.array([3 * group]))], window | {"group": group}
    window["output_padding"] = [d.ints(0, stride - 1) * ("pads" in window) for stride in window["strides"]]
    weight = d.array([2 * group, 3, *window["kernel_shape"]])
    return "ConvTranspose", [x, weight, d.one(None, d.array([3 * group]))], window | {"group": group}


def pooling(d):
    op, rank = d.one("MaxPool", "AveragePool", "LpPool"), d.ints(1, 3)
    window = d.window(rank, dilated=op == "MaxPool")
    window |= {"ceil_mode": d.one(0, 1)} if "pads" in window else {}
    more = {
        "MaxPool": {"outputs": d.one(1, 2), "storage_order": d.one(0, 1)},
        "AveragePool": {"count_include_pad": d.one(0, 1)},
        "LpPool": {"p": d.one(1, 2, 3)},
    }
    return op, [d.array([2, 3, *d.ints(5, 8, rank)])], window | more[op]


def normalization(d):
    x = d.array([2, 4, *d.ints(2, 4, d.ints(1, 3))], d.one("float32", "float32", "float64"))
    per_channel, axis = [d.array([4], x.dtype.name) for _ in range(4)], d.axis(x.ndim)
    features = [d.array(x.shape[axis:], x.dtype.name) for _ in range(2)]
    return d.one(
        ("BatchNormalization", [x, *per_channel[:3], per_channel[3] ** 2], {"opset": d.one(7, 9, 15)}),
        ("BatchNormalization", [x, *per_channel], {"training_mode": 1, "outputs": 3, "momentum": 0.7}),
        ("InstanceNormalization", [x, *per_channel[:2]], {"epsilon": 0.01}),
        ("GroupNormalization", [np.float32(each) for each in (x, *per_channel[:2])], {"num_groups": 2}),
        ("LayerNormalization", [x, *features[: d.one(1, 2)]], {"axis": axis, "epsilon": 0.01}),
        ("LpNormalization", [x], {"axis": axis, "p": d.one(1, 2)}),
        ("LRN", [d.array((2, 6, 3, 2))], {"size": d.one(1, 3, 5), "alpha": 0.5}),
        ("PRelu", [x, d.array(d.broadcastable(x.shape), x.dtype.name)], {}),
    )


def resizing(d):
    x, mode = d.array([1, 2, *d.ints(3, 9, 2)]), d.one("nearest", "linear", "cubic")
    scales = np.float32([1, 1, *(d.one(0.5, 0.75, 1, 1.5, 2, 3) for _ in range(2))])
    if mode != "cubic" and d.one(0, 0, 1):
        return d.one(
            ("Resize", [x, scales], {"mode": mode, "opset": 10}),
            ("Upsample", [x], {"mode": mode, "scales": np.maximum(scales, 1).tolist(), "opset": 7}),
        )
    rule = d.one("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    attributes = {"mode": mode, "coordinate_transformation_mode": rule}
    if mode == "nearest":
        attributes["nearest_mode"] = d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    else:
        attributes |= d.one(
            {}, {}, {"exclude_outside": int(mode == "cubic")}, {"antialias": 1, "exclude_outside": 1}
        )
    return "Resize", d.one([x, None, scales], [x, None, None, [1, 2, *d.ints(2, 12, 2)]]), attributes


def regions(d):
    x, mode = d.array((2, 4, 6, 7)), d.one("linear", "nearest", "cubic")
    warp = {
        "mode": mode,
        "padding_mode": d.one("zeros", "border", "reflection"),
        "align_corners": d.one(0, 1),
    }
    corners = d.rng.uniform(-2, 9, (3, 2))
    boxes = np.float32(np.hstack([corners, corners + d.rng.uniform(0.1, 9, (3, 2))]))
    align = {
        "output_height": 2,
        "output_width": 3,
        "sampling_ratio": d.one(0, 2),
        "mode": d.one("avg", "max"),
    }
    align |= d.one(
        {"opset": 10}, {"coordinate_transformation_mode": d.one("half_pixel", "output_half_pixel")}
    )
    crowd = np.float32(d.rng.uniform(0, 4, (2, 20, 4)))
    bent = [x, d.array((4, 2, 2, 3)), d.array((2, 24, 6, 3)), d.array([4]), d.array((2, 12, 6, 3))]
    return d.one(
        ("GridSample", [x, d.array((2, 3, 5, 2))], warp),
        ("RoiAlign", [x, boxes, d.ints(0, 1, 3)], align | {"spatial_scale": 0.75}),
        ("MaxRoiPool", [x, np.float32(np.c_[[0, 1, 1], boxes])], {"pooled_shape": [2, 3], "opset": 12}),
        (
            "NonMaxSuppression",
            [crowd, d.array((2, 3, 20)), [5], np.float32([0.2]), d.one(None, np.float32([0.3]))],
            {"center_point_box": d.one(0, 1)},
        ),
        ("DeformConv", bent, {"group": 2, "offset_group": 2, "strides": [1, 2], "pads": [1, 0, 0, 1]}),
        ("Col2Im", [d.array((2, 12, 8)), [4, 5], [2, 3]], {"strides": [1, 2], "pads": [1, 1, 0, 0]}),
    )


def recurrent(d):
    op, gates, count = d.one(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.one("forward", "reverse", "bidirectional")
    both = 2 if direction == "bidirectional" else 1

    def perhaps(*shape):
        return d.one(None, d.array(shape))

    inputs = [d.array((4, 3, 2)), d.array((both, gates * 5, 2)), d.array((both, gates * 5, 5)) / 2]
    inputs += [perhaps(both, gates * 10), d.one(None, None, np.int32([4, 1, 3])), perhaps(both, 3, 5)]
    inputs += [perhaps(both, 3, 5), d.one(None, perhaps(both, 15))] if op == "LSTM" else []
    unusual = {"activations": ["HardSigmoid", "Softsign", "Relu"][:count] * both}
    unusual |= {"activation_alpha": [0.3] * both, "activation_beta": [0.4] * both}
    variant = {
        "RNN": {},
        "GRU": {"linear_before_reset": d.one(0, 1)},
        "LSTM": {"input_forget": d.one(0, 0, 1)},
    }
    attributes = {"hidden_size": 5, "direction": direction, "outputs": 3 if op == "LSTM" else 2, "opset": 14}
    return op, inputs, attributes | variant[op] | d.one({}, {}, {}, {"clip": 0.8}, unusual)


def quantized(d):
    def codes(*shape):
        return d.rng.integers(0, 256, shape, "uint8")

    scales, depth = np.float32(d.rng.uniform(0.01, 0.1, 3)), d.one(3, 700)
    return d.one(
        ("QuantizeLinear", [d.array((2, 3, 4)) * 4, scales, codes(3)], {}),
        ("DequantizeLinear", [codes(4, 3), scales, codes(3)], {"axis": -1}),
        ("MatMulInteger", [codes(2, 5, depth), codes(depth, 3), codes(), codes(3)], {}),
        ("ConvInteger", [codes(2, 64, 6, 5), codes(3, 64, 3, 3), codes(), codes()], {"pads": [1, 1, 0, 1]}),
        ("DynamicQuantizeLinear", [d.array((5, 6))], {"outputs": 3}),
    )


def spectra(d):
    length, inverse = d.ints(2, 20), d.one(0, 1)
    x = d.array((2, length, 3, d.one(1, 2)), d.one("float32", "float32" if inverse else "float64"))
    onesided = d.one(0, 1) * (x.shape[-1] == 1) * (1 - inverse)
    return d.one(
        ("DFT", [x, d.one(None, d.ints(2, 24))], {"inverse": inverse, "onesided": onesided, "opset": 17}),
        ("STFT", [d.array((2, 40, 1)), d.ints(1, 9), d.array([length])], {"onesided": d.one(0, 1)}),
    )


def attention(d):
    heads, length = d.one(1, 2), d.ints(1, 5)
    inputs = [d.array((2, 2, length, 4)), d.array((2, heads, 5, 4)), d.array((2, heads, 5, 3))]
    mask = d.one(None, d.array((length, 5)), d.array((2, 1, length, 5), "bool") | (np.arange(5) == 0))
    return "Attention", [*inputs, mask], {"is_causal": d.one(0, 1), "opset": 23} | d.one({}, {"scale": 0.3})


FAMILIES = [
    binary,
    division,
    cast,
    reduction,
    search,
    softmax,
    slicing,
    movement,
    padding,
    indexing,
    products,
]
FAMILIES += [convolution, pooling, normalization, resizing, regions, recurrent, quantized, spectra, attention]


def judged_draws(family):
    """Those that ONNX Runtime has a kernel for. Any input is as likely to be a constant as not."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_default_logger_severity(4)
    for seed in range(DRAWS):
        draw = Draw(seed)
        op, inputs, attributes = family(draw)
        constant = [place for place in range(len(inputs)) if draw.one(0, 1)]
        model, feeds = one_node(op, inputs, constant=constant, **attributes)
        try:
            expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
        except (runtime_errors.NotImplemented, runtime_errors.InvalidGraph, runtime_errors.Fail):
            continue
        yield (
            f"seed {seed}: {op} {attributes} {[np.shape(x) for x in inputs]} {constant}",
            model,
            feeds,
            expected,
        )


def assert_same(got, expected, label):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind == "f":
        tolerance = 1e-10 if expected.dtype == "float64" else 1e-4
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(got, expected, label)


@pytest.mark.parametrize("family", FAMILIES)
def test_gives_the_values_of_onnx_runtime(family):
    cases = list(judged_draws(family))
    assert len(cases) > DRAWS / 2
    for label, proto, feeds, expected in cases:
        model = nbla.onnx.load(proto)
        for mode in ("off", "always"):
            nn.set_plan_mode(mode)
            for got, wanted in zip(model.run(feeds).values(), expected, strict=True):
                assert_same(got, wanted, label)


@pytest.mark.parametrize("name", _FORMATS)
def test_block_formats_against_the_reference_evaluator(name):
    """ONNX Runtime lacks this op."""
    elements, size, _ = _FORMATS[name]
    content = np.random.default_rng(0).integers(0, 255, 6 * size, "uint8")
    proto, feeds = one_node(
        "DequantizePacked", [content], opset=29, format=f"gguf:{name}", shape=[2, 3 * elements]
    )
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_allclose(nbla.onnx.load(proto)(content), expected, rtol=1e-6, atol=1e-30, strict=True)
