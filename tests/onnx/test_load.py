"""What people do with an imported model: run it, fine-tune it and save it."""

import io
import logging
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.solvers as S
from nbla import _core
from nbla.onnx import backend
from nbla.onnx._import.ops import indexing
from nbla.utils.nnp_graph import NnpLoader
from onnx_models import encoder, encoder_inputs, from_text, one_node
from shortcuts import noise

BIG = 2**53 + 1


def functions_of(graph):
    names = []
    F.sink(*graph.outputs.values()).visit(lambda function: names.append(function.name))
    return names[:-1]


def dense():
    text = "dense (float[batch, 3] x) => (float[batch, 2] y) { h = Gemm<transB=1>(x, w, b) y = Relu(h) }"
    return from_text(text, w=noise(2, 3), b=noise(2))


def run_saved(path, **feeds):
    network = NnpLoader(str(path)).get_network("main")
    for name, values in feeds.items():
        network.inputs[name].d = values
    network.outputs["y"].forward()
    return network.outputs["y"].d


def test_loads_from_a_path_a_file_bytes_or_a_message(tmp_path):
    proto, x = dense(), noise(4, 3)
    w, b = map(onnx.numpy_helper.to_array, proto.graph.initializer)
    content = proto.SerializeToString()
    (path := tmp_path / "dense.onnx").write_bytes(content)
    for source in (path, str(path), io.BytesIO(content), content, proto):
        np.testing.assert_allclose(nbla.onnx.load(source)(x), np.maximum(x @ w.T + b, 0), atol=1e-6)


def test_describes_its_inputs_outputs_and_parameters():
    model = nbla.onnx.load(dense())
    assert model.inputs == {"x": (np.float32, ("batch", 3))}
    assert model.outputs["y"].shape == ("batch", 2)
    assert {name: p.shape for name, p in model.get_parameters().items()} == {"w": (2, 3), "b": (2,)}
    assert not nn.get_parameters()


def test_a_plan_is_made_once_for_each_shape():
    nn.set_plan_mode("always")
    model, before = nbla.onnx.load(dense()), _core.plans_made()
    for batch in (1, 5, 1, 5, 1):
        assert model(noise(batch, 3)).shape == (batch, 2)
    assert _core.plans_made() == before + 2


def test_results_are_the_callers_own():
    model = nbla.onnx.load(
        from_text(
            "g (float[2] x) => (float[2] y, float[2] z) { y = Identity(x) z = Identity(w) }",
            w=np.float32([1, 2]),
        )
    )
    first, weight = model([3, 4])
    first += 1
    weight += 1
    for _ in range(3):
        np.testing.assert_array_equal(model([5, 6]), [[5, 6], [1, 2]])
    np.testing.assert_array_equal(first, [4, 5])


def test_threads_may_share_a_model():
    model, batches = nbla.onnx.load(dense()), [noise(1 + i % 3, 3) for i in range(60)]
    expected = [model(x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        for got, wanted in zip(pool.map(model, batches), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-6)


def test_any_inner_value_can_be_an_output():
    model, x = nbla.onnx.load(dense()), np.vstack([np.eye(3), -np.eye(3)]) * 100
    results = model.run({"x": x}, outputs=["h", "y"])
    assert results["h"].min() < 0
    np.testing.assert_array_equal(results["y"], np.maximum(results["h"], 0))


def test_an_input_with_an_initializer_is_optional():
    text = "g (float[2] x, int64[1] n) => (float[?] y) { m = Add(n, n) y = Tile(x, m) }"
    model = nbla.onnx.load(from_text(text, n=[1]))
    assert [model([1, 2]).size, model([1, 2], n=[3]).size, model([1, 2]).size] == [4, 12, 4]


def test_shape_arithmetic_is_folded_away():
    text = """g (float[a, b, c] x) => (float[a, ?] y) {
        s = Shape(x) first = Slice(s, zero, one) rest = Slice(s, one, three) n = ReduceProd(rest)
        target = Concat<axis=0>(first, n) y = Reshape(x, target) }"""
    graph = nbla.onnx.load(from_text(text, zero=[0], one=[1], three=[3])).graph(
        sizes={"a": 2, "b": 3, "c": 4}
    )
    assert graph.outputs["y"].shape == (2, 12)
    assert set(functions_of(graph)) <= {"Reshape", "MulScalar"}


def test_unsorted_nodes_and_local_functions():
    proto = from_text("""g (float[2] x) => (float[2] y) { y = local.scaled(h) h = local.scaled<by=3.0>(x) }
        <domain: "local", opset_import: ["": 18]>
        scaled <by: float = 2.0> (a) => (b) { k = Constant<value_float: float = @by>() b = Mul(a, k) }""")
    np.testing.assert_array_equal(nbla.onnx.load(proto)([1, 2]), [6, 12])


def test_fine_tuning_changes_what_the_model_gives():
    model, x = nbla.onnx.load(dense()), noise(32, 3)
    target = np.abs(noise(1, 2)) + np.zeros((32, 2), np.float32)
    errors = [np.mean((model.run({"x": x}, "h")["h"] - target) ** 2) for _ in range(3)]
    h = model.graph({"x": nn.Variable.from_numpy_array(x)}, outputs="h").outputs["h"]
    loss = F.mean(F.squared_error(h, nn.Variable.from_numpy_array(target)))
    solver = S.Sgd(0.3)
    solver.set_parameters(model.get_parameters())
    for _ in range(100):
        loss.forward(clear_no_need_grad=True)
        solver.zero_grad()
        loss.backward(clear_buffer=True)
        solver.update()
    assert np.mean((model.run({"x": x}, "h")["h"] - target) ** 2) < errors[-1] / 1000


@pytest.mark.parametrize("mode", ["off", "always"])
def test_gradients_reach_every_weight_of_an_encoder(mode):
    nn.set_plan_mode(mode)
    model, feeds = nbla.onnx.load(encoder()), encoder_inputs()
    y = model(**{name: nn.Variable.from_numpy_array(x) for name, x in feeds.items()})
    weights = noise(*y.shape)
    loss = F.sum(y * nn.Variable.from_numpy_array(weights))
    for parameter in model.get_parameters().values():
        parameter.grad.zero()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    for parameter in model.get_parameters().values():
        direction, start, sides = noise(*parameter.shape), parameter.d.copy(), []
        for step in (0.003, -0.003):
            parameter.d = start + step * direction
            sides.append(np.sum(model(**feeds) * weights))
        parameter.d = start
        assert np.sum(parameter.g * direction) == pytest.approx(
            (sides[0] - sides[1]) / 0.006, rel=0.02, abs=0.01
        )


def test_statistics_and_lone_numbers_are_not_trained():
    text = """g (float[n, 2] x) => (float[n, 2] y) {
        h = BatchNormalization(x, gamma, beta, mean, variance) y = Pow(h, two) }"""
    vectors = {name: np.float32([1, 2]) for name in ("gamma", "beta", "mean", "variance")}
    model = nbla.onnx.load(from_text(text, two=np.float32([2]), **vectors))
    assert list(model.get_parameters()) == ["gamma", "beta"]
    assert list(model.get_parameters(grad_only=False)) == list(vectors)


def test_runs_at_once_under_auto_forward():
    model = nbla.onnx.load(
        from_text(
            "g (float[4] x) => (float[?] y) { m = Greater(x, zero) y = Compress(x, m) }", zero=np.float32(0)
        )
    )
    with nn.auto_forward():
        np.testing.assert_array_equal(
            model(nn.Variable.from_numpy_array(np.float32([1, -2, 3, 0]))).d, [1, 3]
        )


def test_integers_are_exact_in_a_graph_and_in_its_file(tmp_path, caplog):
    text = "g (int64[n, 2] x) => (int64[2, n] y) { t = Transpose(x) y = Add(t, big) }"
    x, graph = (
        np.int64([[1, -BIG], [BIG, 2]]),
        nbla.onnx.load(from_text(text, big=[BIG])).graph({"x": (2, 2)}),
    )
    graph.inputs["x"].d = x
    graph.forward()
    with caplog.at_level(logging.WARNING):
        graph.save(tmp_path / "m.nnp")
    assert "nnabla 1.39 cannot open" in caplog.text and "TypedBinary" in caplog.text
    for y in (graph.outputs["y"].d, run_saved(tmp_path / "m.nnp", x=x)):
        np.testing.assert_array_equal(y, x.T + BIG, strict=True)


def test_an_encoder_with_integer_inputs_is_saved_without_extensions(tmp_path, caplog):
    model, feeds = nbla.onnx.load(encoder()), encoder_inputs()
    with caplog.at_level(logging.WARNING):
        model.graph({name: x.shape for name, x in feeds.items()}).save(tmp_path / "m.nnp")
    assert not caplog.text
    assert b'type: "Typed' not in zipfile.ZipFile(tmp_path / "m.nnp").read("network.nntxt")
    np.testing.assert_allclose(run_saved(tmp_path / "m.nnp", **feeds), model(**feeds), atol=1e-5)


@pytest.mark.parametrize(("op", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p), ("Round", np.rint)])
def test_functions_that_nnabla_lacks_keep_their_precision_in_a_file(tmp_path, op, function):
    if not onnx.defs.has(op):
        pytest.skip(f"this version of onnx has no {op}")
    x = np.float32([1e-9, -1e-5, 0.3, -0.5, 0.5, 1.5, 2.5, 30])
    nbla.onnx.load(one_node(op, [x], opset=None)[0]).graph().save(tmp_path / "m.nnp")
    network = NnpLoader(str(tmp_path / "m.nnp")).get_network("main")
    network.inputs["x0"].d = x
    network.outputs["y0"].forward()
    np.testing.assert_allclose(network.outputs["y0"].d, function(x), rtol=1e-5)


def test_the_backend_takes_lists_dictionaries_and_single_nodes():
    x, prepared = noise(2, 3), backend.prepare(dense())
    np.testing.assert_array_equal(prepared.run([x])[0], prepared.run({"x": x})["y"])
    np.testing.assert_array_equal(backend.run_model(dense(), x).y, prepared.run([x])[0])
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    np.testing.assert_array_equal(backend.run_node(node, [[BIG], [2]])[0], np.int64([BIG - 2]), strict=True)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert not backend.is_compatible(one_node("StringSplit", [x], outputs=2)[0])


def test_parameter_names_are_kept_where_a_file_can_hold_them(tmp_path):
    names = ["conv/W", "conv/b", "conv", "/layer/out", "a", "a/b", "x/./y", "dense.weight"]
    proto, _ = one_node("Sum", [np.float32([1, 2])] * len(names), constant=range(len(names)))
    proto.graph.node[0].input[:] = names
    for initializer, name in zip(proto.graph.initializer, names, strict=True):
        initializer.name = name
    parameters = nbla.onnx.load(proto).get_parameters()
    assert list(parameters) == [
        "conv/W",
        "conv/b",
        "conv_2",
        "layer.out",
        "a",
        "a.b",
        "x...y",
        "dense.weight",
    ]
    nn.save_parameters(tmp_path / "p.h5", parameters)
    nn.load_parameters(tmp_path / "p.h5")
    assert nn.get_parameters().keys() == parameters.keys()


@pytest.mark.parametrize(("count", "width"), [(6, 50_001), (9000, 11), (3, 0)])
def test_unique_rows_take_few_sorts_however_wide(count, width, monkeypatch):
    nn.set_plan_mode("off")  # So that the graph is built once, with no capture before it.
    monkeypatch.setattr(indexing, "argsort", argsort := mock.Mock(wraps=indexing.argsort))
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 4, (count, width)).astype(np.float32)
    kinds[1, :-1] = kinds[0, :-1]
    x = kinds[rng.integers(0, count, count)]
    proto, _ = one_node("Unique", [x], outputs=4, axis=0)
    model = nbla.onnx.load(proto)
    for got, expected in zip(model(x), np.unique(x, True, True, True, axis=0), strict=True):
        np.testing.assert_array_equal(got, expected.reshape(got.shape))
    assert 0 < argsort.call_count < 40
