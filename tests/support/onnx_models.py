"""Small ONNX models for tests."""

import numpy as np
from onnx import defs, helper, numpy_helper, parser


def from_text(text, opset=18, **initializers):
    """A model from ONNX's text format, with arrays as its initializers."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items()
    )
    return model


def one_node(op, inputs, *, opset=22, outputs=1, constant=(), domain="", **attributes):
    """A model of one node, and its feeds. The inputs at the places ``constant`` become initializers."""
    names = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feeds = {name: x for name, x in arrays.items() if int(name[1:]) not in constant}
    results = [f"y{place}" for place in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in feeds],
    )
    opsets = [helper.make_opsetid(domain, opset or defs.onnx_opset_version())]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def encoder():
    """One layer in the manner of BERT, as exporters write it, with token ids and a mask of integers."""
    text = """encoder (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length, 8] y) {
        real = Cast<to=9>(mask) ones = Cast<to=7>(real) places = CumSum(ones, one)
        tokens = Gather(words, ids) spots = Gather(positions, places) x = Add(tokens, spots)
        rows = Unsqueeze(mask, axis) shape = Shape(mask) length = Slice(shape, axis, end)
        unit = Constant<value_ints=[1]>() square = Concat<axis=0>(unit, length, length)
        wide = Expand(rows, square)
        kept = Cast<to=1>(wide) dropped = Sub(whole, kept) penalty = Mul(dropped, low)
        q = MatMul(x, query) keys = Transpose<perm=[0, 2, 1]>(x) raw = MatMul(q, keys) scaled = Div(raw, root)
        scores = Add(scaled, penalty) shares = Softmax(scores) mixed = MatMul(shares, x)
        bent = Gelu(mixed) y = LayerNormalization(bent, gain, shift) }"""
    rng = np.random.default_rng(0)
    shapes = {"words": (11, 8), "positions": (6, 8), "query": (8, 8), "gain": (8,), "shift": (8,)}
    weights = {name: np.float32(rng.standard_normal(shape) / 2) for name, shape in shapes.items()}
    numbers = {"whole": np.float32(1), "low": np.float32(-1e4), "root": np.float32(8**0.5)}
    return from_text(text, 20, one=1, axis=[1], end=[2], **numbers, **weights)


def encoder_inputs():
    return {"ids": np.int64([[3, 10, -1, 0], [7, 7, 2, 5]]), "mask": np.int64([[1, 1, 1, 1], [1, 1, 0, 0]])}


def voice():
    """As in VITS, each token is repeated for its predicted duration, and the frames are upsampled."""
    text = """voice (int64[1, length] ids, float speed) => (float[1, 1, ?] y) {
        x = Gather(words, ids) raw = MatMul(x, timing) slow = Exp(raw) scaled = Mul(slow, speed)
        durations = Ceil(scaled) ends = CumSum(durations, one) starts = Sub(ends, durations)
        total = ReduceMax<keepdims=0>(ends) count = Cast<to=7>(total) frames = Range(zero, count, one)
        times = Cast<to=1>(frames) early = Less(times, ends) late = GreaterOrEqual(times, starts)
        during = And(early, late) path = Cast<to=1>(during) turned = Transpose<perm=[0, 2, 1]>(x)
        spread = MatMul(turned, path) wide = ConvTranspose<strides=[2], pads=[1, 1]>(spread, up)
        bent = LeakyRelu(wide) more = Conv<dilations=[2], pads=[2, 2]>(bent, inner) sum = Add(wide, more)
        y = Conv<pads=[1, 1]>(sum, last) }"""
    rng = np.random.default_rng(0)
    shapes = {"words": (7, 8), "timing": (8, 1), "up": (8, 4, 4), "inner": (4, 4, 3), "last": (1, 4, 3)}
    weights = {name: np.float32(rng.standard_normal(shape) / 2) for name, shape in shapes.items()}
    return from_text(text, zero=0, one=1, **weights)
