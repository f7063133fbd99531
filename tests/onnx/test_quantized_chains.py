"""In the QDQ form, activations stay bytes from layer to layer. Scales are powers of two, so all is exact."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import nbla as nn
import nbla.onnx
from nbla import _core
from onnx_models import from_text, one_node


class Network:
    """Each method adds nodes, and gives the name of their result."""

    def __init__(self, *shape):
        self.rng, self.shape, self.lines, self.arrays = np.random.default_rng(0), shape, [], {}

    def array(self, values):
        self.arrays[f"c{len(self.arrays)}"] = values
        return f"c{len(self.arrays) - 1}"

    def node(self, op, *inputs):
        self.lines.append(f"v{len(self.lines)} = {op}({', '.join(inputs)})")
        return f"v{len(self.lines) - 1}"

    def rounded(self, x, scale=1 / 16, zero=121, dtype=np.uint8):
        setting = self.array(np.float32(scale)), self.array(dtype(zero))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *setting), *setting)

    def weights(self, shape, axis=0, has_zeros=False):
        columns, terms = shape[axis], np.prod(shape) // shape[axis]
        levels = self.rng.integers(-128, 128, shape, np.int8)
        scales = np.float32(2.0 ** (self.rng.integers(-7, -5, columns) - round(np.log2(terms) / 2)))
        zeros = np.int8(self.rng.integers(-9, 9, columns) * has_zeros)
        return self.node(f"DequantizeLinear<axis={axis}>", *map(self.array, (levels, scales, zeros)))

    def bias(self, count):
        return self.array(np.float32(self.rng.integers(-32, 32, count) / 32))

    def conv(self, x, shape, has_zeros=False, **attributes):
        listed = ", ".join(f"{name}={value}" for name, value in ({"group": 1} | attributes).items())
        return self.node(f"Conv<{listed}>", x, self.weights(shape, 0, has_zeros), self.bias(shape[0]))

    def proto(self, y):
        body = " ".join([*self.lines, f"y = Identity({y})"])
        proto = from_text(f"g (float{list(self.shape)} x) => (float[] y) {{ {body} }}", **self.arrays)
        proto.opset_import[0].version = 19
        return proto

    def input(self):
        return np.float32(self.rng.normal(0, 2, self.shape))

    def check(self, y):
        """Gives the kinds of kernels for levels that ran."""
        proto, x = self.proto(y), self.input()
        [expected] = ReferenceEvaluator(proto).run(None, {"x": x})
        assert len(np.unique(expected)) > 10
        with _core.AlgorithmLog() as log:
            np.testing.assert_array_equal(nbla.onnx.load(proto)(x), expected)
        names = [name.removeprefix("levels_") for name in log.names if name.startswith("levels_")]
        return [name if name in ("depthwise", "pool", "table") else "product" for name in names]


def residual_network(channels, size=12):
    net = Network(2, 3, size, size + 1)
    x = net.rounded(net.conv(net.rounded("x"), (channels, 3, 3, 3), pads=[0, 0, 1, 1]), 1 / 32, 0)
    x = net.rounded(net.node("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>", x), 1 / 32, 0)
    wide = net.rounded(net.node("Relu", net.conv(x, (80, channels, 1, 1))), 1 / 32, -128, np.int8)
    wide = net.rounded(net.conv(wide, (80, 1, 3, 3), group=80, pads=[1, 1, 1, 1]))
    x = net.rounded(net.node("Add", net.rounded(net.conv(wide, (channels, 80, 1, 1)), 1 / 8), x))
    total = net.node("Add", x, net.conv(x, (channels, channels, 3, 3), True, pads=[1, 1, 1, 1]))
    return net, net.rounded(net.node("Relu", total), 1 / 8, 3)


@pytest.mark.parametrize("channels, threads", [(7, 1), (64, 1), (102, 3)])
def test_a_residual_network(channels, threads, backend):
    nn.set_num_threads(threads)
    net, y = residual_network(channels)
    assert net.check(y) == ["product", "pool", "product", "depthwise", "product", "product"]


def test_two_branches_are_added():
    net = Network(1, 16, 9, 9)
    x = net.rounded("x")
    left, right = (net.rounded(net.conv(x, (40, 16, 1, 1), strides=[2, 2]), step) for step in (1 / 8, 1 / 16))
    total = net.node("Clip", net.node("Add", left, right), *map(net.array, np.float32([0, 6])))
    assert net.check(net.rounded(total, 1 / 4, 1)) == ["product", "product"]


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    "shape, attributes, kind",
    [
        ((70, 1, 3, 3), {"group": 70, "pads": [1, 1, 1, 1]}, "depthwise"),
        ((130, 1, 5, 3), {"group": 130, "pads": [1, 0, 2, 1], "strides": [2, 2]}, "depthwise"),
        ((9, 1, 3, 3), {"group": 9, "dilations": [2, 1]}, "depthwise"),
        ((96, 4, 3, 3), {"group": 24, "pads": [1, 1, 1, 1]}, "product"),
        ((75, 7, 1, 1), {"group": 5}, "product"),
        ((128, 10, 7, 6), {"group": 2}, "product"),
    ],
)
def test_groups(shape, attributes, kind, has_zeros, backend):
    net = Network(1, shape[1] * attributes["group"], 7, 6)
    assert net.check(net.rounded(net.conv(net.rounded("x"), shape, has_zeros, **attributes))) == [kind]


@pytest.mark.parametrize("rows", [1, 5])
def test_matrix_products(rows, backend):
    net = Network(1, rows, 50)
    x = net.rounded("x")
    hidden = net.node("Add", net.node("MatMul", x, net.weights((50, 300), 1)), net.bias(300))
    hidden = net.rounded(net.node("Relu", net.rounded(hidden)), 1 / 32, 0)
    y = net.node("Add", x, net.rounded(net.node("MatMul", hidden, net.weights((300, 50), 1, True))))
    assert net.check(net.rounded(y)) == ["product", "product"]


def silu(net, x):
    return net.node("Mul", x, net.rounded(net.node("Sigmoid", x), 1 / 256, 0))


def quartic(net, x):
    square = net.node("Mul", x, x)
    return net.node("Sub", net.node("Mul", square, net.node("Sub", square, net.array(np.float32(9)))), x)


@pytest.mark.parametrize("function", [silu, quartic, lambda net, x: net.node("LeakyRelu<alpha=0.25>", x)])
@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_function_of_bytes_is_a_table(function, is_read_again, backend):
    net = Network(2, 8, 15, 15)
    x = net.rounded(net.conv(net.rounded("x"), (37, 8, 1, 1)), 1 / 32)
    y = net.rounded(function(net, x), 1 / 16, -60, np.int8)
    assert net.check(net.node("Sub", y, x) if is_read_again else y) == ["product", "table"]


def test_a_function_of_two_arrays_is_no_table():
    net = Network(1, 8, 9, 9)
    x = net.rounded("x")
    left, right = (net.rounded(net.conv(x, (16, 8, 1, 1))) for _ in range(2))
    assert net.check(net.rounded(net.node("Mul", left, right))) == ["product", "product"]


@pytest.mark.parametrize("op", ["Sqrt", "Abs"])
def test_a_function_of_bytes_keeps_and_makes_nan(op):
    net = Network(1, 8, 9, 9)
    source = net.rounded(net.conv(net.rounded("x"), (16, 8, 1, 1)))
    x = net.input()
    x[0, 3, 4, 5] = np.nan
    before = nbla.onnx.load(net.proto(source))(x)
    after = nbla.onnx.load(net.proto(net.rounded(net.node(op, source))))(x)
    assert np.isnan(before[0, :, 4, 5]).all()
    np.testing.assert_array_equal(np.isnan(after), np.isnan(before) | ((before < 0) & (op == "Sqrt")))


def test_a_nan_passes_through_bytes(backend):
    net, y = residual_network(8, size=24)
    model, x = nbla.onnx.load(net.proto(y)), net.input()
    clean = model(x).copy()
    x[1, 2, 0, 0] = np.nan
    spoilt = np.zeros(clean.shape, bool)
    spoilt[1, :, :3, :3] = True
    np.testing.assert_array_equal(model(x), np.where(spoilt, np.nan, clean))
    x[1, 2, 0, 0] = np.inf
    assert np.isfinite(model(x)).all()


def test_activations_near_a_half_are_rounded_as_their_quotient_is(backend):
    scale, identity = np.float32(0.0137), np.eye(64, dtype=np.int8)
    halves = np.float32(np.arange(-128, 128) + 0.5) * scale
    x = np.stack([np.nextafter(halves, -9), halves, np.nextafter(halves, 9)]).reshape(-1, 64)
    text = (
        "g (float[12, 64] x) => (int32[12, 64] y) { q = QuantizeLinear(x, s, z) y = MatMulInteger(q, w, z) }"
    )
    model = nbla.onnx.load(from_text(text, s=scale, z=np.uint8(128), w=identity))
    np.testing.assert_array_equal(model(x), np.clip(np.rint(x / scale), -128, 127))


@pytest.mark.parametrize("group", [1, 16])
def test_a_whole_bias_is_added_before_the_scaling(group, backend):
    """These scales put many results within a rounding error of a half."""
    rng = np.random.default_rng(0)
    x, w = (
        rng.integers(0, 9, (1, 16, 20, 20), np.uint8),
        rng.integers(-4, 5, (16, 16 // group, 3, 3), np.int8),
    )
    x_scale, w_scale, y_scale = np.float32([0.02, 0.5, 0.1])
    bias, zero = rng.integers(-99, 99, 16, np.int32), np.uint8(0)
    inputs = [x, x_scale, zero, w, w_scale, np.int8(0), y_scale, np.uint8(128), bias]
    proto, feeds = one_node("QLinearConv", inputs, constant=range(1, 9), group=group)
    summing, _ = one_node("ConvInteger", [x, w], constant=[1], group=group)
    sums = ReferenceEvaluator(summing).run(None, feeds)[0] + bias[:, None, None]
    expected = np.clip(np.rint(np.float32(sums) * (x_scale * w_scale / y_scale)) + 128, 0, 255)
    np.testing.assert_array_equal(nbla.onnx.load(proto)(x), expected)
