"""Which tensors of a model are weights, and how tuned ones are saved and come back."""

import numpy as np
import onnx
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
import nbla.solvers as S
from model_files import contents, run_file, step
from nbla import deploy
from nbla.cli import main
from nbla.utils.save import save
from onnx_models import from_text
from shortcuts import noise, same, solver_for, value, var

X = noise(3, 2)
IN_NODES = """layer (float[batch, 2] x) => (float[batch, 2] y) {
    w = Constant<value=float[2, 2] {1, 2, 3, 4}>() b = Constant<value_floats=[0.5, 1.5]>()
    half = Constant<value=float {0.5}>() shape = Constant<value_ints=[-1, 2]>()
    turned = Transpose(w) h = MatMul(x, turned) g = Add(h, b) f = Mul(g, half) y = Reshape(f, shape) }"""


@pytest.fixture(autouse=True)
def model_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(from_text(IN_NODES), "m.onnx")


def tune(model):
    step(F.sum(model(var(X))), solver_for(S.Sgd(0.5), **model.get_parameters()))
    return model


def tuned():
    return tune(nbla.onnx.load("m.onnx"))


def test_weights_in_constant_nodes_are_trained():
    parameters = tuned().get_parameters()
    assert list(parameters) == ["w", "b"]
    same(parameters["w"].d, [[1, 2], [3, 4]] - X.sum(0) / 4)
    same(parameters["b"].d, [-0.25, 0.75])


def test_beside_initializers_a_constant_must_be_part_of_a_layer():
    text = """m (float[batch, 2] x) => (float[batch, 2] y) {
        deviation = Constant<value_floats=[2.0, 3.0]>() v = Constant<value=float[2, 2] {1, 2, 3, 4}>()
        g = Div(x, deviation) h = MatMul(g, w) y = MatMul(h, v) }"""
    assert list(nbla.onnx.load(from_text(text, w=noise(2, 2))).get_parameters()) == ["w", "v"]


@pytest.mark.parametrize(
    "resizing",
    [
        "a = Constant<value_floats=[1.0, 1.0]>() s = Concat<axis=0>(a, two) y = Resize(x, , s)",
        "a = Shape<start=2>(x) f = Cast<to=1>(a) g = Mul(f, two) s = Cast<to=7>(g) "
        "y = Resize<axes=[2, 3]>(x, , , s)",
    ],
)
def test_constants_that_decide_sizes_are_no_weights(resizing):
    nodes = f"two = Constant<value_floats=[2.0, 2.0]>() {resizing}"
    model = nbla.onnx.load(from_text(f"m (float[n, 1, 2, 2] x) => (float[n, 1, 4, 4] y) {{ {nodes} }}"))
    assert not model.get_parameters()
    assert model(nn.Variable((3, 1, 2, 2))).shape == (3, 1, 4, 4)


def test_a_constant_that_only_a_loop_reads_is_a_weight():
    text = """m (float[n, 2] x) => (float[n, 2] y) {
        w = Constant<value=float[2, 2] {1, 2, 3, 4}>() count = Constant<value_int=2>()
        y = Loop(count, , x) <body = b (int64 i, bool go, float[n, 2] h) => (bool on, float[n, 2] g) {
            on = Identity(go) g = MatMul(h, w) }> }"""
    model = nbla.onnx.load(from_text(text))
    model.get_parameters()["w"].d = 2 * np.eye(2)
    same(model(X), 4 * X)


def test_statistics_in_constant_nodes_are_frozen():
    constants = " ".join(f"{name} = Constant<value_floats=[1.0, 2.0]>()" for name in "gbmv")
    text = f"m (float[n, 2] x) => (float[n, 2] y) {{ {constants} y = BatchNormalization(x, g, b, m, v) }}"
    model = nbla.onnx.load(from_text(text))
    assert (list(model.get_parameters()), list(model.get_parameters(False))) == (list("gb"), list("gbmv"))


@pytest.mark.parametrize("suffix", [".h5", ".protobuf", ".safetensors", ".nnp"])
def test_tuned_weights_reach_the_graphs_that_exist(suffix):
    model, again = tuned(), nbla.onnx.load("m.onnx")
    model.save_parameters(f"tuned{suffix}")
    y = again(var(X))
    assert not np.allclose(again(X), model(X))
    again.load_parameters(f"tuned{suffix}")
    same(again(X), model(X))
    same(value(y), model(X))


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"other": (2,)}, "holds none of the model's parameters"),
        ({"w": (2, 2)}, "lacks 1 of the model's parameters, such as 'b'"),
        ({"w": (2, 2), "b": (3,)}, r"'b' has shape \(2,\)"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(stored, message):
    model = nbla.onnx.load("m.onnx")
    before = model(X)
    nn.save_parameters("other.h5", {name: var(noise(*shape)) for name, shape in stored.items()})
    with pytest.raises(ValueError, match=message):
        model.load_parameters("other.h5")
    same(model(X), before)


def test_commands_take_tuned_weights():
    model = tuned()
    model.save_parameters("tuned.h5")
    assert main(["compile", "m.onnx", "-p", "tuned.h5", "-o", "m.nbla"]) == 0
    same(deploy.load("m.nbla")(X), model(X))
    assert main(["convert", "m.onnx", "tuned.h5", "m.nnp"]) == 0
    same(value(nn.graph_def.load("m.nnp")(var(X))), model(X))
    X.tofile("in.bin")
    assert main(["infer", "-c", "m.onnx", "-p", "tuned.h5", "-b", "3", "-o", "out", "in.bin"]) == 0
    same(np.fromfile("out_0.bin", np.float32), model(X).ravel())


def test_the_global_load_does_not_pass_a_model_by():
    tuned().save_parameters("tuned.h5")
    model = nbla.onnx.load("m.onnx")
    with pytest.raises(ValueError, match="the model's own load_parameters"):
        nn.load_parameters("tuned.h5")
    del model
    nn.load_parameters("tuned.h5")
    with pytest.raises(ValueError, match="the model's own load_parameters"):
        nbla.onnx.load("m.onnx")(X)


def test_layers_load_beside_their_own_export():
    x = var(X)
    y = PF.affine(x, 2)
    nbla.onnx.export("own.onnx", {"x": x}, {"y": y})
    model, before = nbla.onnx.load("own.onnx"), value(y)
    nn.save_parameters("zero.h5", {name: var(p.d * 0) for name, p in nn.get_parameters().items()})
    nn.load_parameters("zero.h5")
    same(value(y), np.zeros((3, 2)))
    same(model(X), before)


def test_a_model_with_a_new_head_is_saved_and_resumed_as_one():
    model = tuned()
    y = PF.affine(model(var(X)), 1)
    for _ in range(2):
        expected = value(y)
        nn.save_parameters("both.h5")
        nn.clear_parameters()
        del model
        model = nbla.onnx.load("m.onnx")
        model.load_parameters("both.h5")
        nn.load_parameters("both.h5")
        y = PF.affine(model(var(X)), 1)
        same(value(y), expected)
        tune(model)


def test_a_saved_network_keeps_weights_with_the_size_of_a_batch():
    model, x = tuned(), nn.Variable((2, 2))
    save("m.nnp", contents(model(x), x=x))
    same(run_file("m.nnp", x=X[:2]), model(X[:2]))
