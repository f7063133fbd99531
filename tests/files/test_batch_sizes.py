"""A graph of plain numbers is right at other batch sizes, or keeps its own. Every route agrees."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
from model_files import contents, run_file
from nbla import deploy
from nbla.cli import main
from nbla.utils.nnp_graph import NnpLoader
from nbla.utils.save import save
from shortcuts import noise, same, value, var
from sized_programs import LARGEST_SIZE, Program


def run(path, x):
    """None if the file does not take this batch size."""
    if path.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        size = session.get_inputs()[0].shape[0]
        return session.run(None, {"x": x})[0] if isinstance(size, str) or size == len(x) else None
    if path.endswith(".nbla"):
        model = deploy.load(path)
        return model(x) if model.inputs[0].shape[0] in ("N", "batch", len(x)) else None
    with nn.parameter_scope("", {}):
        loader = NnpLoader(path)
        network = loader.get_network(loader.get_network_names()[0], len(x))
    if network.inputs["x"].shape != x.shape:
        return None
    network.inputs["x"].d = x
    return value(network.outputs["y"])


def written(model, shape):
    x = nn.Variable(shape)
    y = model(x)
    save("saved.nnp", contents(y, x=x))
    nbla.onnx.export("exported.onnx", {"x": x}, {"y": y})
    assert not main(["compile", "saved.nnp", "-o", "saved.nbla"])
    assert not main(["convert", "saved.nnp", "saved.onnx"])
    assert not main(["convert", "-b", str(shape[0]), "exported.onnx", "exported.nnp"])
    assert not main(["compile", "exported.onnx", "-o", "exported.nbla"])
    return ["saved.nnp", "saved.nbla", "saved.onnx", "exported.onnx", "exported.nnp", "exported.nbla"]


def time_major(x):
    size, steps, width = x.shape
    h = PF.affine(F.reshape(F.transpose(x, (1, 0, 2)), (steps * size, width)), 2)
    return F.transpose(F.reshape(h, (steps, size, 2)), (1, 0, 2))


def gru_step(x):
    size = x.shape[0]
    y, _ = PF.gru(F.reshape(x, (1, size, 4)), F.constant(0, (1, 1, size, 5)), training=False)
    return F.reshape(y, (size, 5))


def convolutional(x):
    h = F.relu(PF.convolution(F.reshape(x, (x.shape[0], 1, 4, 4)), 4, (3, 3)))
    return F.softmax(PF.affine(F.reshape(h, (x.shape[0], -1))[:, 1:], 3))


def training_loss(x):
    h = F.relu(PF.batch_normalization(PF.affine(x, 4, name="a")) * 0.5)
    decay = 1e-4 * F.sum(nn.get_parameters()["a/affine/W"] ** 2)
    return F.mean(F.squared_error(h, x)) + 10 * F.mean(F.sum(F.abs(h), 1)) + decay


def heads(x):
    h = F.transpose(F.reshape(x, (x.shape[0], 3, 4, 2)), (0, 2, 1, 3))
    h = F.batch_matmul(F.softmax(F.batch_matmul(h, h, transpose_b=True) / 2**0.5), h)
    return F.reshape(F.transpose(h, (0, 2, 1, 3)), x.shape)


def detection_head(x):
    h = F.transpose(PF.convolution(x, 4, (1, 1)), (0, 2, 3, 1))
    return F.softmax(F.reshape(h, (x.shape[0], -1, 2)) / 1.0)


def self_attention(x):
    steps = F.transpose(x, (1, 0, 2))
    return F.transpose(PF.multi_head_attention(steps, steps, steps, 2)[0], (1, 0, 2))


def square_of_both(x):
    both = F.concatenate(x, -x, axis=0)
    return F.broadcast(both, (both.shape[0], both.shape[0]))


def tiled(x):
    return F.tile(x, (1, x.shape[0]))


FREE = {
    "tiled-for-a-layer": (lambda x: PF.batch_normalization(F.tile(x, (1, 3))), (2,), (3,)),
    "ends-in-a-reshape": (detection_head, (2, 3, 3), (1,)),
    "common-numbers": (lambda x: 0.5 * x * (1 + F.tanh(x * 2 - 1)) * 1, (3,), (1, 2)),
    "as-wide-heads-as-samples": (self_attention, (2, 6), (3,)),
    "mean-of-one-channel": (lambda x: x - var([[0.13]]), (3,), (1,)),
    "convolutional": (convolutional, (16,), (1, 4)),
    "training-loss": (training_loss, (4,), (2, 4)),
    "as-many-heads-as-samples": (heads, (3, 8), (1, 4)),
    "time-major": (time_major, (4, 5), (3,)),
    "gru-step": (gru_step, (4,), (2,)),
    "pairs": (lambda x: F.sum((x[None] - x[:, None]) ** 2, 2), (3,), (1, 3)),
    "lstm-cell": (lambda x: PF.LSTMCell(x.shape[0], 4)(x), (3,), (1, 4)),
    "own-indices": (lambda x: x[:, [2, 0]], (3,), (1, 2)),
    "box-filter": (lambda x: F.convolution(x, F.constant(0.3, (4, 1, 2, 2))), (1, 3, 3), (4,)),
}

IN_DOUBT = {
    "gru-step-of-one": (gru_step, (1, 4), "may be the one that holds the batch"),
    "as-many-steps-as-samples": (time_major, (4, 4, 5), "may be the one that holds the batch"),
    "divided-sum": (lambda x: F.sum(x**2) / x.shape[0], (8, 5), "number 0.125 after samples were mixed"),
    "divided-sum-of-one": (lambda x: F.sum(x) / x.shape[0], (1, 5), "after samples were mixed"),
    "scaled-sum": (lambda x: F.sum(x) * (0.3 / x.shape[0]), (7, 5), "after samples were mixed"),
    "sum-of-parts": (lambda x: F.sum(x * (1 / x.shape[0]), 0), (2, 5), "sums samples that were scaled"),
    "share": (lambda x: F.sum(x**2, 1) / x.shape[0], (8, 5), "uses the number 0.125, which may come from"),
    "share-of-two": (lambda x: F.tanh(x / float(x.shape[0])), (2, 5), "uses the number 2"),
    "share-of-one": (lambda x: x / x.shape[0], (1, 5), "uses the number 1"),
    "share-of-all-elements": (lambda x: x / x.size, (4, 5), "uses the number 0.05"),
    "added-size": (lambda x: x + x.shape[0], (3, 5), "uses the number 3"),
    "divided-decay": (lambda x: x + F.sum(F.arange(0, 5)) / x.shape[0], (4, 3), "uses the number 0.25"),
    "one-row": (lambda x: F.softmax(F.reshape(x, (1, -1))), (1, 2, 3), "may be the one that holds the batch"),
    "tiled-batch": (lambda x: F.tile(x, (x.shape[0], 1)), (1, 3), "repeats the batch once"),
    "tiled-features": (tiled, (3, 2), "may be the batch size"),
    "tiled-channels": (
        lambda x: F.batch_normalization(tiled(x), None, None, None, None),
        (3, 2),
        "may be the batch size",
    ),
    "tiled-and-normalized": (
        lambda x: F.layer_normalization(tiled(x), None, None),
        (3, 2),
        "may be the batch",
    ),
    "tiled-and-pooled": (lambda x: F.max_pooling(tiled(x), (2,)), (3, 2), "may be the batch size"),
    "square-of-one": (lambda x: F.broadcast(x, (x.shape[0], x.shape[0])), (1, 1), "may be the batch size"),
    "square-of-both": (square_of_both, (3, 1), "may be the batch size"),
    "tiled-row": (
        lambda x: F.tanh(F.reshape(F.tile(x, (1, x.shape[0])), (-1,))),
        (3, 2),
        "may be the batch size",
    ),
    "copied-size": (
        lambda x: F.tile(x, (1, x.shape[0])) + var(np.arange(2 * x.shape[0])),
        (3, 2),
        "may be the batch",
    ),
    "merged-pair": (lambda x: F.reshape(F.stack(x, -x), (2 * x.shape[0], 1, 3)), (1, 1, 3), "may be the one"),
    "numpy-positions": (lambda x: x + var(np.arange(x.shape[0])[:, None]), (1, 3), "a fixed size"),
    "numpy-size": (lambda x: x / var(np.full((1, 3), x.shape[0])), (4, 3), "uses the number 4"),
    "numpy-count": (lambda x: x * F.sum(var(np.ones((1, x.shape[0])))), (3, 2), "may be the batch size"),
    "numpy-weights": (lambda x: F.sum(x, 0) * var(np.arange(2) / x.shape[0]), (3, 2), "uses a constant"),
    "rows-of-a-table": (lambda x: x + var(noise(9, 3))[: x.shape[0]], (1, 3), "a fixed size"),
    "constant-divisor": (lambda x: F.sum(x, 0) / F.constant(x.shape[0], (1,)), (3, 5), "the number 3"),
    "unbiased": (lambda x: F.mean(x**2, 0) * (x.shape[0] / (x.shape[0] - 1)), (4, 5), "the number 1.33"),
    "covariance": (lambda x: F.affine(F.transpose(x, (1, 0)), x) / x.shape[0], (4, 3), "samples were mixed"),
    "first-sample": (lambda x: x - x[:1], (1, 3), "cuts the batch"),
    "last-sample": (lambda x: x[-1:], (4, 3), "cuts the batch"),
    "closed-slice": (lambda x: x[:4] * 2, (4, 3), "cuts the batch"),
    "differences": (lambda x: x[1:] - x[:-1], (2, 3), "cuts the batch"),
    "counted-ones": (lambda x: x * F.sum(F.constant(1, (x.shape[0],))), (3, 2), "may be the batch size"),
    "positions": (lambda x: x + F.reshape(F.arange(0, x.shape[0]), (-1, 1)), (1, 2), "a fixed size"),
    "square": (lambda x: F.broadcast(x, (x.shape[0], x.shape[0])), (3, 1), "may be the batch size"),
}


@pytest.mark.parametrize(("name", "built_for"), [(name, size) for name in FREE for size in FREE[name][2]])
def test_an_ordinary_network_takes_any_batch(name, built_for):
    model, sample, _ = FREE[name]
    for path in written(model, (built_for, *sample)):
        for size in (built_for, 5):
            x = noise(size, *sample)
            result = run(path, x)
            assert result is not None, path
            same(result, value(model(var(x))), atol=1e-5)


@pytest.mark.parametrize("name", IN_DOUBT)
def test_two_readings_fix_the_size_on_every_route(name, caplog):
    model, shape, reason = IN_DOUBT[name]
    for path in written(model, shape):
        same(run(path, noise(*shape)), value(model(var(noise(*shape)))), atol=1e-5)
        assert run(path, noise(6, *shape[1:])) is None, path
    assert reason in caplog.text and "To capture a program exactly" in caplog.text


@pytest.mark.parametrize("seed", [*range(8), 17, 45, 64, 68, 138, 197, 204, 229, 414, 426, 636])
def test_a_random_program_is_never_wrong(seed):
    program = Program(seed)
    for built_for in program.built_at:
        samples = {size: program.sample(size) for size in (built_for, 1, 5, LARGEST_SIZE)}
        for path in written(program, program.shape(built_for)):
            for size, (x, expected) in samples.items():
                result = run(path, x)
                if result is not None or size == built_for:
                    program.check(result, expected)


def test_the_gradient_of_a_mean_keeps_its_batch_size():
    x = nn.Variable((3, 2), need_grad=True)
    save("m.nnp", contents(nn.grad([F.mean(F.tanh(x))], [x])[0], x=x))
    assert run("m.nnp", noise(5, 2)) is None


@pytest.mark.parametrize("shape", [(1, 6), (4, 6), (6,), ()])
@pytest.mark.parametrize("from_array", [False, True])
def test_values_that_were_fed_stay_out_of_files(shape, from_array):
    x = nn.Variable((*(shape[:-1] or (2,)), 6))
    record = var(np.zeros(shape)) if from_array else nn.Variable(shape)
    y = x + record
    record.d = noise(6)[: shape[-1]] if shape else 3
    with pytest.raises(ValueError, match="may be an input"):
        save("m.nnp", contents(y, x=x))
    with pytest.raises(nbla.onnx.UnsupportedError, match="was fed, and is not an input"):
        nbla.onnx.export("m.onnx", {"x": x}, {"y": y})
    assert not list(Path().iterdir())


def test_a_constant_in_a_graph_for_one_sample_is_saved():
    x, mean = nn.Variable((1, 3)), var([[1, 2, 3]])
    assert mean.info is None
    save("m.nnp", contents(x - mean, x=x))
    same(run_file("m.nnp", 2, x=np.zeros((2, 3))), [[-1, -2, -3]] * 2)


@pytest.mark.parametrize("has_build", [False, True])
def test_an_input_of_wide_integers_keeps_its_dtype(has_build):
    def build(batch):
        ids = nn.Variable((batch, 2))
        ids.data.cast(np.int64)
        return {"x": ids}, {"y": F.equal(ids[:, 0], ids[:, 1])}

    inputs, outputs = build(3)
    described = {"build": build} if has_build else {"names": inputs, "outputs": outputs}
    save("m.nnp", {"networks": [{"name": "net", **described}]})
    assert not main(["compile", "m.nnp", "-o", "m.nbla"])
    assert deploy.load("m.nbla").inputs[0].dtype == np.int64
    same(run("m.nbla", np.array([[2**40, 2**40 + 1], [7, 7]])), [0, 1])


def converted(body):
    header = '<ir_version: 8, opset_import: ["" : 17]> net (float[n, 3] x) => (float[a, b] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ {body} }}"), "m.onnx")
    assert not main(["convert", "m.onnx", "m.nnp"])
    return "m.nnp"


SIZE = "n = Shape<end = 1>(x)  zero = Constant<value_ints = [0]>()"


@pytest.mark.parametrize(
    "body",
    [
        f"{SIZE} k = Constant<value_ints = [4]>() m = Min(n, k) c = Cast<to = 1>(m) y = Div(x, c)",
        f"{SIZE} k = Constant<value_ints = [500]>() m = Div(n, k) c = Cast<to = 1>(m) y = Add(x, c)",
        f"{SIZE} k = Constant<value_ints = [512]>() y = Slice(x, zero, k, zero)",
    ],
)
def test_an_import_that_changes_at_some_size_is_fixed(body, caplog):
    assert run(converted(body), noise(600, 3)) is None
    assert "batch size 1 alone, since" in caplog.text
    same(run("m.nnp", noise(1, 3)), run("m.onnx", noise(1, 3)))


@pytest.mark.parametrize(
    "body",
    [
        f"{SIZE} y = Slice(x, zero, n, zero)",
        f"{SIZE} k = Constant<value_ints = [3]>() m = Mul(n, k) one = Div(k, k) s = Concat<axis = 0>(m, one) "
        "y = Reshape(x, s)",
        "s = Shape(x) z = ConstantOfShape(s) y = Concat<axis = 1>(x, z)",
    ],
)
def test_an_import_that_computes_shapes_is_free(body):
    converted(body)
    for size in (1, 600):
        same(run("m.nnp", noise(size, 3)), run("m.onnx", noise(size, 3)))


def write_both(build):
    save("m.nnp", {"networks": [{"name": "net", "batch_size": 4, "build": build}]})
    nbla.onnx.export("m.onnx", build)


def builder(model, sample):
    def build(batch):
        x = nn.Variable((batch, *sample))
        return {"x": x}, {"y": model(x)}

    return build


@pytest.mark.parametrize(
    ("model", "sample"),
    [
        (time_major, (4, 5)),
        (gru_step, (4,)),
        (lambda x: F.sum(x[: x.shape[0]], 0) / 4, (3,)),
        (lambda x: F.broadcast(x, (x.shape[0], 4)), (1,)),
    ],
)
def test_a_build_function_settles_the_doubt(model, sample):
    write_both(builder(model, sample))
    for path in ("m.nnp", "m.onnx"):
        for size in (1, 4, 300):
            x = noise(size, *sample)
            same(run(path, x), value(model(var(x))), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: x / x.shape[0], "computes with the batch size"),
        (lambda x: x * 2 if x.shape[0] < 1000 else x, r"test_batch_sizes.py needs N < 1000"),
        (lambda x: x * len(range(x.shape[0])), "plain number"),
    ],
)
def test_a_build_function_that_files_cannot_follow_is_refused(model, reason):
    build = builder(model, (3,))
    with pytest.raises(deploy.BatchSizeError, match=reason):
        write_both(build)
    assert not list(Path().iterdir())
    save("m.nnp", {"networks": [{"name": "net", "batch_size": 4, "build": build}]}, variable_batch_size=False)
    same(run("m.nnp", noise(4, 3)), value(model(var(noise(4, 3)))))


def test_a_build_function_has_one_size():
    with pytest.raises(TypeError, match="takes several free sizes"):
        write_both(lambda batch, length: None)
