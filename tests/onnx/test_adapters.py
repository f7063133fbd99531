"""Freezing and low-rank adapters on an imported model."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import nbla.onnx
from nbla import cli, deploy
from shortcuts import noise, same, train, var

X = noise(2, 3)
WEIGHTS = {"a": noise(3, 4), "b": noise(5, 4, seed=1), "bias": noise(5), "c": noise(3, 5, seed=2)}


def network():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
    net (float[batch, 3] x) => (float[batch, 3] y) {
        first = MatMul(x, a)
        second = Gemm<transB = 1, alpha = 0.5>(first, b, bias)
        turned = Transpose(c)
        third = MatMul(second, turned)
        y = Gemm<transB = 1>(first, a, third)
    }""")
    proto.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in WEIGHTS.items())
    return proto


def load():
    return nbla.onnx.load(network())


def reference(a, b, bias, c):
    return X @ a @ a.T + (0.5 * X @ a @ b.T + bias) @ c.T


def test_adapters_act_as_changes_of_the_weights(tmp_path):
    model = load()
    same(model(X), reference(**WEIGHTS), atol=1e-4)
    model.add_adapters(rank=2, alpha=1)
    parts = model.get_parameters()
    assert list(parts) == [f"{name}.adapter/{part}" for name in "abc" for part in ("down", "up")]
    same(model(X), reference(**WEIGHTS), atol=1e-4)
    changed = dict(WEIGHTS)
    for name in "abc":
        up = parts[f"{name}.adapter/up"]
        up.d = noise(*up.shape)
        up.grad.zero()
        changed[name] = WEIGHTS[name] + 0.5 * (np.array(parts[f"{name}.adapter/down"], float) @ up.d).T
    for _ in range(2):  # As a graph, and then captured.
        same(model(X), reference(**changed), atol=1e-4)
    train(model(var(X)))
    assert all(parts[f"{name}.adapter/up"].g.any() for name in "abc")

    model.save_parameters(tmp_path / "tuned.h5")
    nbla.onnx.export(tmp_path / "tuned.onnx", model)
    same(nbla.onnx.load(tmp_path / "tuned.onnx")(X), reference(**changed), atol=1e-4)
    other = load()
    with pytest.raises(ValueError, match=r"has adapters, such as 'a\.adapter/down'"):
        other.load_parameters(tmp_path / "tuned.h5")
    other.add_adapters(rank=2)
    other.load_parameters(tmp_path / "tuned.h5")
    same(other(X), reference(**changed), atol=1e-4)


@pytest.mark.parametrize(
    "command", ["compile -p {0}/tuned.h5 -o {0}/out.nbla", "convert {0}/tuned.h5 {0}/out.onnx"]
)
def test_commands_take_the_adapters_of_a_file(tmp_path, command):
    model = load()
    model.add_adapters("a", "c", rank=2, alpha=1)
    for part in model.get_parameters().values():
        part.d = noise(*part.shape)
    model.save_parameters(tmp_path / "tuned.h5")
    onnx.save(network(), tmp_path / "net.onnx")
    name, *arguments = (word.format(tmp_path) for word in command.split())
    assert not cli.main([name, str(tmp_path / "net.onnx"), *arguments])
    result = (deploy.load if name == "compile" else nbla.onnx.load)(arguments[-1])
    same(result(X), model(X), atol=1e-4)


def test_freezing():
    model = load()
    model.freeze("b*")
    assert list(model.get_parameters()) == ["a", "c"]
    model.unfreeze("bias")
    assert list(model.get_parameters()) == ["a", "bias", "c"]
    with pytest.raises(ValueError, match="'bias' matches no weight of an affine layer"):
        model.add_adapters("bias")
