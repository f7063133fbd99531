"""Models that are quantised already: their products run in integers, and give what ONNX defines."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import nbla as nn
import nbla.onnx
from nbla import _core, deploy
from nbla.cli import main
from onnx_models import from_text, one_node


def levels(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def bell(rng, spread, *shape):
    return np.clip(rng.normal(0, spread, shape).round(), -128, 127).astype(np.int8)


def in_integers(model, feeds, products=1):
    with _core.AlgorithmLog() as log:
        results = list(model.run(feeds).values())
    assert sum(name.startswith("levels_") for name in log.names) >= products
    return results[0]


def integer_product(b, a_zero, b_zero):
    kind = np.dtype(a_zero.dtype).name
    text = f"g ({kind}[rows, {len(b)}] a) => (int32[rows, ?] y) {{ y = MatMulInteger(a, b, a_zero, b_zero) }}"
    model = nbla.onnx.load(from_text(text, b=b, a_zero=a_zero, b_zero=b_zero))

    def check(a):
        expected = (a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)
        np.testing.assert_array_equal(in_integers(model, {"a": a}), expected)

    return check


# The spread decides how many words are summed in 16 bits, and how much excess there is.
@pytest.mark.parametrize("spread", [8, 22, 40, 200])
@pytest.mark.parametrize("k, n", [(31, 45), (1024, 213)])
def test_every_tile_is_exact(k, n, spread, backend):
    rng = np.random.default_rng(spread)
    check = integer_product(bell(rng, spread, k, n), np.uint8(131), np.int8(0))
    for rows in (1, 2, 3, 4, 5, 6, 13, 100):
        check(levels(rng, np.uint8, rows, k))


@pytest.mark.parametrize("a_type", [np.uint8, np.int8])
@pytest.mark.parametrize("b_type", [np.uint8, np.int8])
@pytest.mark.parametrize("zeros", [(), (20,)])
def test_any_types_and_zero_points(a_type, b_type, zeros):
    rng = np.random.default_rng(0)
    check = integer_product(levels(rng, b_type, 700, 20), levels(rng, a_type), levels(rng, b_type, *zeros))
    check(levels(rng, a_type, 7, 700))


@pytest.mark.parametrize("threads", [1, 3])
def test_the_extreme_levels_and_longest_sums_are_exact(threads, backend):
    nn.set_num_threads(threads)
    depth = 33024
    b = np.tile(np.int8([-128, 127, 64, -65, 16]), (depth, 1))
    b[-1] = 1
    a = np.repeat(np.uint8([[255], [0], [128]]), depth, 1)
    integer_product(b, np.uint8(0), np.int8([127, -128, 0, 0, 0]))(a)


def dynamic_layer(depth, columns):
    rng = np.random.default_rng(depth)
    text = f"""g (float[batch, length, {depth}] x) => (float[batch, length, {columns}] y) {{
        q, scale, zero = DynamicQuantizeLinear(x) scales = Mul(scale, w_scale)
        sums = MatMulInteger(q, w, zero, w_zero) floats = Cast<to=1>(sums) scaled = Mul(floats, scales)
        y = Add(bias, scaled) }}"""
    scales, bias = np.float32(rng.uniform(0.01, 0.02, (2, columns)))
    w = bell(rng, 40, depth, columns)
    return from_text(text, w=w, w_zero=np.zeros(columns, np.int8), w_scale=scales, bias=bias)


@pytest.mark.parametrize("depth", [50, 1000])
def test_the_dynamic_form_has_the_bits_of_the_reference(depth, backend):
    proto, rng = dynamic_layer(depth, 40), np.random.default_rng(0)
    model = nbla.onnx.load(proto)
    for shape, spread in [((1, 1), 1), ((2, 9), 1e-3), ((3, 2), 0)]:
        feeds = {"x": np.float32(rng.normal(spread, spread, (*shape, depth)))}
        [expected] = ReferenceEvaluator(proto).run(None, feeds)
        np.testing.assert_array_equal(in_integers(model, feeds), expected)
    nn.set_plan_mode("off")
    feeds["x"][0, 0] = 1
    np.testing.assert_array_equal(model(**feeds), ReferenceEvaluator(proto).run(None, feeds)[0])


def residual_block(pads, channels=24):
    """In the QDQ form. Its scales are powers of two, so that float32 is exact too."""
    rng = np.random.default_rng(0)

    def rounded(x):
        return f"q_{x} = QuantizeLinear({x}, s_{x}, z_{x}) r_{x} = DequantizeLinear(q_{x}, s_{x}, z_{x})"

    text = f"""g (float[n, {channels}, 7, 6] x) => (float[n, ?] y) {{ {rounded("x")}
        w = DequantizeLinear<axis=0>(filters, scales, zeros) a = Conv<pads={pads}>(r_x, w, bias)
        {rounded("a")} b = Add(r_a, r_x) c = Relu(b) {rounded("c")} flat = Flatten(r_c)
        v = DequantizeLinear(matrix, s_a, z_a) y = Gemm<transB=1>(flat, v) }}"""
    return from_text(
        text,
        filters=bell(rng, 30, channels, channels, 3, 3),
        scales=np.float32(2.0 ** rng.integers(-10, -8, channels)),
        zeros=bell(rng, 2, channels),
        bias=np.float32(rng.integers(-8, 8, channels)) / 8,
        matrix=bell(rng, 30, 5, channels * 42),
        **{f"s_{x}": np.float32(scale) for x, scale in zip("xac", (1 / 32, 1 / 16, 1 / 8), strict=True)},
        z_x=np.uint8(120),
        z_a=np.int8(-3),
        z_c=np.uint8(0),
    )


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 2, 0]])
def test_the_qdq_form_is_exact(pads, backend):
    proto = residual_block(pads)
    feeds = {"x": np.float32(np.random.default_rng(1).normal(0, 2, (3, 24, 7, 6)))}
    proto.opset_import[0].version = 19
    [expected] = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_array_equal(in_integers(nbla.onnx.load(proto), feeds, products=2), expected)


def test_a_graph_of_variables_runs_in_integers_too():
    x, model = (
        np.float32(np.random.default_rng(0).normal(size=(2, 3, 1000))),
        nbla.onnx.load(dynamic_layer(1000, 8)),
    )
    graph = model.graph({"x": x.shape})
    graph.inputs["x"].d = x
    with _core.AlgorithmLog() as log:
        for _ in range(3):  # A graph is planned once it runs again.
            graph.forward()
    assert any(name.startswith("levels_") for name in log.names)
    np.testing.assert_array_equal(graph.outputs["y"].d, model(x))


def test_a_nan_reaches_the_output():
    x = np.ones((2, 24, 7, 6), np.float32)
    x[1, 5, 3, 3] = np.nan
    y = in_integers(nbla.onnx.load(residual_block([1, 1, 1, 1])), {"x": x})
    assert np.isfinite(y[0]).all() and np.isnan(y[1]).all()
    for value in (np.nan, np.inf):
        x = np.ones((1, 2, 1000), np.float32)
        x[0, 1, 7] = value
        assert not np.isfinite(in_integers(nbla.onnx.load(dynamic_layer(1000, 8)), {"x": x})[0, 1]).any()


@pytest.mark.parametrize("op", ["ConvInteger", "QLinearConv", "QLinearMatMul"])
def test_the_operator_form(op):
    rng = np.random.default_rng(0)
    x, w, zero = levels(rng, np.uint8, 2, 70, 6, 5), bell(rng, 50, 9, 70, 3, 3), np.uint8(100)
    window = {"pads": [1, 0, 1, 1], "strides": [2, 1]}
    scale, y_scale, w_zero = np.float32(1 / 64), np.float32(1 / 2), np.int8(1)
    inputs = [x, scale, zero, w, scale, w_zero, y_scale, zero]
    if op == "ConvInteger":
        inputs = [x, w, zero, w_zero]
    elif op == "QLinearConv":
        inputs.append(np.int32(rng.integers(-9999, 9999, 9)))
    else:
        inputs[0], inputs[3], window = x.reshape(2, 2100), bell(rng, 50, 2100, 7), {}
    proto, feeds = one_node(op, inputs, constant=range(1, 9), **window)
    [expected] = ReferenceEvaluator(proto).run(None, feeds)
    np.testing.assert_array_equal(in_integers(nbla.onnx.load(proto), feeds), expected)


@pytest.mark.parametrize(
    "body",
    [
        "rows = Gather(table, ids) y = DequantizeLinear(rows, scale, zero)",
        "all = DequantizeLinear(table, scale, zero) y = Gather(all, ids)",
    ],
)
def test_a_table_stays_bytes(body):
    table, scale, zero = levels(np.random.default_rng(0), np.uint8, 2000, 100), np.float32(0.3), np.uint8(9)
    before = _core.memory_use()["live"]
    model = nbla.onnx.load(
        from_text(f"g (int64[n] ids) => (float[n, 100] y) {{ {body} }}", table=table, scale=scale, zero=zero)
    )
    np.testing.assert_array_equal(model([5, -1]), (np.float32(table[[5, -1]]) - zero) * scale)
    assert _core.memory_use()["live"] - before < 3 * table.size


def test_a_compiled_file_is_as_small_and_gives_the_same(tmp_path):
    source, target = tmp_path / "model.onnx", tmp_path / "model.nbla"
    source.write_bytes(dynamic_layer(1000, 200).SerializeToString())
    main(["compile", str(source), "-o", str(target)])
    assert target.stat().st_size < 1.1 * source.stat().st_size
    x = np.float32(np.random.default_rng(0).normal(size=(2, 3, 1000)))
    with _core.AlgorithmLog() as log:
        y = deploy.load(target)(x)
    assert any(name.startswith("levels_") for name in log.names)
    np.testing.assert_array_equal(y, nbla.onnx.load(source)(x))
