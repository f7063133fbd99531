"""`nbla compile` leaves a model's symbolic sizes free. ONNX Runtime is the judge at each size."""

import gc
import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import nbla.onnx
from nbla import deploy
from nbla._core import capturing
from nbla.cli import main
from nbla.graph.capture import Capture
from onnx_models import encoder, from_text

REFUSALS = (ValueError, RuntimeError)


@pytest.fixture
def compiled(tmp_path):
    def compile_model(proto, *flags):
        onnx.save(proto, tmp_path / "m.onnx")
        assert not main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.nbla"), *flags])
        return deploy.load(tmp_path / "m.nbla")

    return compile_model


def session_of(proto):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def noise(*shape):
    return np.float32(np.random.default_rng(sum(shape)).standard_normal(shape))


def assert_agrees(model, session, feeds):
    results = model(**feeds)
    label = str({name: x.shape for name, x in feeds.items()})
    results = results if isinstance(results, tuple) else [results]
    for got, expected in zip(results, session.run(None, feeds), strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), label
        tolerance = {"float32": 2e-4, "float64": 1e-12}.get(got.dtype.name)
        if tolerance:
            np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, expected, label)


CONSTANTS = {
    **{name: np.int64(n) for n, name in enumerate(["zero", "one", "two", "three"])},
    **{f"at{n}": np.int64([n]) for n in range(4)},
    "last": np.int64([-1]),
    "back": np.int64([-5]),
    "far": np.int64([2**63 - 1]),
    "far_back": np.int64([-(2**63)]),
    "large": np.int64(2**40 + 1),
    "minus": np.int64(-3),
    "share": np.float32(0.7),
    "scales": np.float32([1, 1, 1.5]),
    "table": noise(1024, 4),
    "gain": noise(4),
    "square": noise(4, 4),
    "kernel": noise(4, 4, 3),
    "gates": noise(1, 12, 4) / 4,
}
PRELUDE = """s = Shape(x) a = Gather(s, zero) b = Gather(s, one) c = Gather(s, two)
    a1 = Unsqueeze(a, at0) b1 = Slice(s, at1, at2) signal = Transpose<perm=[0, 2, 1]>(x)"""
# Each gives y from x, of shape (a, b, 4). With each is the least size that it is tried at.
BODIES = {
    "shape": (0, "int64", "y = Mul(s, large)"),
    "size": (0, "int64", "y = Size(x)"),
    "division": (
        0,
        "int64",
        "n = Sub(a, b) q = Div(n, minus) r = Mod(n, minus) t = Mul(q, large) y = Add(t, r)",
    ),
    "wrapping": (0, "int8", "y = Cast<to=3>(s)"),
    "float64": (0, "double", "f = Cast<to=11>(s) y = Sqrt(f)"),
    "rounding": (
        0,
        "float",
        "f = Cast<to=1>(b1) g = Mul(f, share) h = Floor(g) n = Cast<to=7>(h) y = Slice(x, at0, n, at1)",
    ),
    "mean": (1, "float", "f = Cast<to=1>(b) r = Sqrt(f) y = Div(x, r)"),
    "reciprocal": (0, "float", "f = Cast<to=1>(s) y = Reciprocal(f)"),
    "reshape": (1, "float", "t = Concat<axis=0>(b1, last, at2) y = Reshape(x, t)"),
    "reshape by zero": (0, "float", "t = Concat<axis=0>(at0, b1, at2, at2) y = Reshape(x, t)"),
    "product": (0, "float", "t = ReduceProd(s) y = Reshape<allowzero=1>(x, t)"),
    "expand": (
        0,
        "float",
        """t = Concat<axis=0>(a1, b1, last) e = Equal(t, last) u = Where(e, at1, t) y = Expand(gain, u)""",
    ),
    "tile": (0, "float", "t = Concat<axis=0>(at2, at1, a1) y = Tile(x, t)"),
    "filled": (0, "int64", "y = ConstantOfShape<value=int64[1] {1099511627777}>(s)"),
    "range": (0, "int64", "r = Range(a, b, two) y = Mul(r, large)"),
    "range down": (0, "int64", "y = Range(b, a, minus)"),
    "range by NonZero": (0, "int64", "t = ConstantOfShape<value=float[1] {1}>(b1) y = NonZero(t)"),
    "positions": (0, "float", "p = Slice(table, at0, b1) y = Add(x, p)"),
    "positions by range": (0, "float", "r = Range(zero, b, one) p = Gather(table, r) y = Add(x, p)"),
    "last steps": (0, "float", "y = Slice(x, back, far, at1)"),
    "backwards": (1, "float", "y = Slice(x, back, far_back, at1, last)"),
    "last step": (1, "float", "n = Sub(b, one) y = Gather<axis=1>(x, n)"),
    "both ends": (1, "float", "t = Concat<axis=0>(last, at0) y = Gather<axis=1>(x, t)"),
    "split": (2, "float", "u, y = Split<axis=1, num_outputs=2>(x)"),
    "pad": (
        1,
        "float",
        "n = Mod(b1, at3) m = Sub(n, at1) t = Concat<axis=0>(at0, at1, at0, a1, m, at0) y = Pad(x, t)",
    ),
    "pad and cut": (1, "float", "t = Constant<value_ints=[0, -1, 0, 0, 2, 0]>() y = Pad(x, t)"),
    "spectrum": (4, "float", "t = Slice(x, at0, at1, at2) y = STFT(t, two, gain)"),
    "triangle": (0, "float", "t = Concat<axis=0>(a1, b1) u = Expand(share, t) k = Sub(b, a) y = Trilu(u, k)"),
    "count": (0, "int64", "m = Greater(x, share) n = Cast<to=7>(m) u = CumSum(n, one) y = ReduceSum(u, at1)"),
    "argmax": (1, "int64", "n = ArgMax<axis=1>(x) y = Mul(n, large)"),
    "top": (1, "float", "k = Min(b1, at3) y, n = TopK<axis=1>(x, k)"),
    "sum": (0, "float", "y = ReduceSum(x, at1)"),
    "maximum": (0, "float", "y = ReduceMax(x, at1)"),
    "layers": (0, "float", "h = MatMul(x, square) n = LayerNormalization(h, gain) y = Softmax<axis=1>(n)"),
    "gram matrix": (1, "float", "y = MatMul(signal, x)"),
    "attention": (1, "float", "y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(x, x, x)"),
    "same": (1, "float", 'y = Conv<auto_pad="SAME_UPPER", strides=[2]>(signal, kernel)'),
    "deconvolution": (1, "float", "y = ConvTranspose<strides=[2], pads=[1, 0]>(signal, kernel)"),
    "max pool": (2, "float", "y = MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(signal)"),
    "peaks": (2, "int64", "p, y = MaxPool<kernel_shape=[2], strides=[2]>(signal)"),
    "average pool": (
        2,
        "float",
        """y = AveragePool<kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1,
            count_include_pad=1>(signal)""",
    ),
    "same pool": (
        1,
        "float",
        'y = AveragePool<kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER">(signal)',
    ),
    "resize": (1, "float", "y = Resize(signal, , scales)"),
    "resize to sizes": (
        1,
        "float",
        "n = Mul(b1, at2) t = Concat<axis=0>(a1, at2, n) y = Resize(signal, , , t)",
    ),
    "recurrent": (1, "float", "y = GRU<hidden_size=4, linear_before_reset=1>(x, gates, gates)"),
    "branch": (
        0,
        "float",
        """e = Equal(b, one)
        y = If(e)<then_branch=p() => (float u) {u = Neg(x)}, else_branch=q() => (float v) {v = Abs(x)}>""",
    ),
}


def model_of(inputs, result, body, opset=23):
    used = {name: x for name, x in CONSTANTS.items() if name in body}
    proto = from_text(f"net ({inputs}) => ({result} y) {{ {body} }}", opset, **used)
    graphs = [proto.graph, *(a.g for node in proto.graph.node for a in node.attribute if a.HasField("g"))]
    for graph in graphs:
        graph.output[0].type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize("name", BODIES)
def test_both_sizes_stay_free(compiled, name):
    least, result, body = BODIES[name]
    proto = model_of("float[rows, steps, 4] x", result, f"{PRELUDE} {body}")
    model, session = compiled(proto), session_of(proto)
    assert model.inputs[0].shape == ("rows", "steps", 4)
    for a, b in [*itertools.product((0, 1, 2, 4), repeat=2), (3, 10), (12, 7), (2, 1000), (1000, 3)]:
        if min(a, b) >= least:
            assert_agrees(model, session, {"x": noise(a, b, 4)})


def test_a_cut_that_goes_on_into_the_padding(compiled):
    model = compiled(model_of("float[n] x", "float", "t = Constant<value_ints=[-2, 3]>() y = Pad(x, t)"))
    assert [model(np.ones(n, np.float32)).tolist() for n in (0, 1, 3)] == [[0], [0, 0], [1, 0, 0, 0]]


def test_a_count_beyond_float32(compiled):
    proto = model_of(
        "float[n, 0] x", "int64", "s = Shape(x) n = Gather(s, zero) m = Sub(n, three) y = Range(m, n, one)"
    )
    assert compiled(proto)(np.zeros((2**40 + 2, 0), np.float32)).tolist() == [2**40 - 1, 2**40, 2**40 + 1]


@pytest.mark.parametrize("names", [("batch", "length"), ("rows", "columns")])
def test_an_encoder(compiled, names):
    proto = encoder()
    for size, name in zip(proto.graph.input[1].type.tensor_type.shape.dim, names, strict=True):
        size.dim_param = name
    model, session = compiled(proto), session_of(proto)
    for shape in [(1, 1), (1, 5), (3, 3), (1000, 2)]:
        ids = np.random.default_rng(0).integers(0, 11, shape)
        assert_agrees(model, session, {"ids": ids, "mask": np.int64(ids > 2)})


def test_a_size_that_is_the_sum_of_two(compiled):
    inputs = "float[batch, past, 4] cache, float[batch, new, 4] x, float[batch, total, 1] mask"
    proto = model_of(inputs, "float", "all = Concat<axis=1>(cache, x) y = Mul(all, mask)")
    model, session = compiled(proto), session_of(proto)
    for batch, past, new in [(1, 0, 5), (1, 5, 1), (3, 3, 3), (2, 1000, 7), (0, 2, 0)]:
        feeds = {
            "cache": noise(batch, past, 4),
            "x": noise(batch, new, 4),
            "mask": noise(batch, past + new, 1),
        }
        assert_agrees(model, session, feeds)
    with pytest.raises(REFUSALS, match="total = 5"):
        model(noise(1, 2, 4), noise(1, 2, 4), noise(1, 5, 1))


def test_sizes_without_names(compiled):
    model = compiled(model_of("float[?, ?] u, float[?, 2] v", "float", "y = MatMul(u, v)"))
    assert [x.shape for x in model.inputs] == [("N", "u_1"), ("v_0", 2)]
    np.testing.assert_allclose(model(noise(3, 5), noise(5, 2)), noise(3, 5) @ noise(5, 2), atol=1e-5)


def test_flags_name_and_fix_sizes(compiled):
    proto = model_of("float[a, b] u, float[c, d] v", "float", "y = Add(u, v)")
    model = compiled(proto, "--shape", "v=a,width", "--size", "b=3")
    assert [x.shape for x in model.inputs] == [("a", 3), ("a", "width")]
    model = compiled(proto, "-b", "2", "-b", "5")
    assert model(noise(5, 7), noise(5, 7)).shape == (5, 7)
    with pytest.raises(REFUSALS, match="a = 2 or 5"):
        model(noise(3, 7), noise(3, 7))


SCAN = """z = ReduceSum<keepdims=0>(x, at{0})
    [running] y = Scan<num_scan_inputs=1, scan_input_axes=[{0}],
        body=step(float[?] t, float[?] r) => (float[?] u) {{ u = Add(t, r) }}>(z, x)"""


def test_a_batch_size_that_cannot_be_free_is_one(compiled, caplog):
    model = compiled(model_of("float[batch, steps] x", "float", SCAN.format(0)))
    assert "Compiled for batch = 1 alone" in caplog.text
    assert "node 'running' (Scan)" in caplog.text
    np.testing.assert_allclose(model(noise(1, 9)), 2 * noise(1, 9)[0])


def test_another_size_that_cannot_be_free_is_an_error(tmp_path, capsys):
    onnx.save(model_of("float[batch, steps] x", "float", SCAN.format(1)), tmp_path / "m.onnx")
    assert main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.nbla")])
    message = capsys.readouterr().err
    assert "node 'running' (Scan)" in message
    assert "--size" in message


def test_a_batch_size_that_the_model_has_built_in(compiled, caplog):
    model = compiled(model_of("float[batch, 3] x", "float", "y = Reshape(x, at3)"))
    assert "the Reshape node" in caplog.text
    assert model.inputs[0].shape == (1, 3)


def test_a_rank_that_depends_on_the_batch_size(compiled, caplog):
    model = compiled(model_of("float[batch, 3] x", "float", "y = Squeeze(x)"))
    assert "the Squeeze node" in caplog.text
    assert model(noise(1, 3)).shape == (3,)


def test_positions_in_a_mask_that_follows_from_a_size(compiled):
    body = "n = Size(x) r = Range(zero, n, one) m = Less(r, two) p = NonZero(m) y = Add(p, n)"
    proto = model_of("float[batch] x", "int64", body)
    assert compiled(proto, "-b", "1", "-b", "5")(noise(5)).tolist() == [[5, 6]]
    model = nbla.onnx.load(proto)
    assert [model(noise(n)).tolist() for n in (1, 5, 7)] == [[[1]], [[5, 6]], [[7, 8]]]


def test_a_shape_from_the_values_of_an_input(compiled):
    model = compiled(model_of("int64[a, b] x", "int64", "n = ReduceMax(x) y = Range(zero, n, one)"))
    assert [model(x).tolist() for x in ([[1, 3]], [[-2], [0]])] == [[0, 1, 2], []]


def test_the_planner_fuses_as_much_as_for_plain_sizes():
    """The capture's own graph is what a file holds."""

    def fused_ops(graph):
        for x in graph.inputs.values():
            x.data.zero()
        plan = str(nbla.explain(graph.outputs["y"], clear_buffer=True))
        return {op: plan.count(op) for op in ("Attention", "Standardize", "GELU", "Softmax", "SumOver")}

    capture, model, sizes = Capture(), nbla.onnx.load(encoder()), {"batch": 3, "length": 4}
    with capturing(capture):
        graph = model.graph(sizes={n: capture.free_size(k, n, sizes[n]) for k, n in enumerate(sizes)})
    del capture
    gc.collect()  # Values that Python still holds cannot be fused away.
    found = fused_ops(graph)
    assert found == fused_ops(model.graph(sizes=sizes))
    assert found["Attention"] == 1


def test_a_shape_from_values_that_the_graph_computes(compiled):
    body = "s = Shape(x) n = Gather(s, zero) r = Range(zero, n, one) t = ReduceSum(r) y = ConstantOfShape(t)"
    model = compiled(model_of("float[batch] x", "float", body))
    assert [model(noise(n)).shape for n in (1, 4)] == [(0,), (6,)]
