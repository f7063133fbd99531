"""A module trains, saves and exports the imported models that it holds."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import nbla as nn
import nbla.onnx
import nbla.parametric_functions as PF
from shortcuts import noise, same, value

X = noise(2, 4)


def body(weight_name):
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 20]>body (float[n, 4] x) => (float[n, 4] y) { y = MatMul(x, w) }'
    )
    proto.graph.node[0].input[1] = weight_name
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype=np.float32), weight_name))
    return nbla.onnx.load(proto)


class Net(nn.Module):
    def __init__(self, weight_name="w"):
        self.body = body(weight_name)
        self.more = [body(weight_name)]

    def call(self, x):
        return PF.affine(self.more[0](self.body(x)), 3)


def answer(net):
    return value(net(nn.Variable.from_numpy_array(X)))


def tuned(weight_name="w"):
    net = Net(weight_name)
    answer(net)
    for seed, weight in enumerate(net.get_parameters().values()):
        weight.d = noise(*weight.shape, seed=seed)
    return net


def test_their_parameters_are_listed():
    net = tuned()
    assert list(net.get_parameters()) == ["@body/w", "@more.0/w", "affine/W", "affine/b"]
    assert "body" in repr(net)
    net.freeze("body")
    assert list(net.get_parameters(grad_only=True)) == ["@more.0/w", "affine/W", "affine/b"]


@pytest.mark.parametrize("weight_name", ["w", "/layer.0/MatMul_w"])
def test_each_has_one_row_in_a_summary(weight_name):
    net = Net(weight_name)
    layers = net.summary(nn.Variable((2, 4))).layers
    assert [(layer.path, layer.shapes, layer.parameters, layer.flops) for layer in layers[1:3]] == [
        ("@body", ((2, 4),), 16, 64),
        ("@more.0", ((2, 4),), 16, 64),
    ]
    assert [layer.path for layer in layers[3:]] == ["affine"]
    assert repr(net).splitlines()[1] == "  body: ONNX model - 16 parameters"


def test_one_that_no_module_holds_counts_for_its_caller():
    model = body("w")

    class Caller(nn.Module):
        def call(self, x):
            return model(x)

    layers = nn.Sequential(Caller()).summary(nn.Variable((2, 4))).layers
    assert [(layer.path, layer.flops) for layer in layers] == [("", 64), ("@caller_0", 64)]


def test_a_module_does_not_adapt_them():
    with pytest.raises(ValueError, match=r"'body' is in an ONNX model\. Call that model's add_adapters"):
        tuned().add_adapters("body")


@pytest.mark.parametrize("weight_name", ["w", "/layer.0/MatMul_w", "a/b"])
@pytest.mark.parametrize("suffix", [".h5", ".protobuf", ".npz"])
def test_they_are_saved_and_loaded(tmp_path, weight_name, suffix):
    net, fresh, path = tuned(weight_name), Net(weight_name), tmp_path / f"net{suffix}"
    answer(fresh)
    if suffix == ".npz":
        nn.save_checkpoint(path, model=net)
        nn.load_checkpoint(path, model=fresh)
    else:
        net.save_parameters(path)
        fresh.load_parameters(path)
    same(answer(fresh), answer(net))


def test_a_module_whose_weights_were_assigned_is_exported(tmp_path):
    net, x = tuned(), nn.Variable(X.shape)
    nbla.onnx.export(tmp_path / "net.onnx", {"x": x}, {"y": net(x)})
    (y,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": X})
    np.testing.assert_allclose(y, answer(net), atol=1e-4)


def test_adapters_freeze_them_until_they_get_their_own():
    net = tuned("affine/W")
    net.add_adapters(rank=1)
    net.body.add_adapters(rank=1)
    names = [f"{layer}.adapter/{part}" for layer in ("@body/affine/W", "affine/W") for part in ("down", "up")]
    assert list(net.get_parameters(grad_only=True)) == names


@pytest.mark.parametrize("raise_if_missing", [True, False])
def test_their_adapters_are_never_skipped(tmp_path, raise_if_missing):
    net = tuned()
    net.body.add_adapters(rank=1)
    net.save_parameters(tmp_path / "net.h5")
    assert "body: ONNX model - 25 parameters, 8 trainable" in repr(net)
    with pytest.raises(ValueError, match="Call that model's add_adapters first"):
        Net().load_parameters(tmp_path / "net.h5", raise_if_missing=raise_if_missing)
