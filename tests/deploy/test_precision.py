"""The switch for int8 and bfloat16, on each route."""

import os
import subprocess
import sys

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
from nbla import deploy
from onnx_models import from_text
from own_process import run_python

# The least and the most error that each precision should leave in these small networks.
ERRORS = {"bfloat16": (2e-4, 6e-3), "int8": (3e-3, 4e-2)}
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nn.seed(0)
    yield
    nn.set_precision("float32")


def error(y, expected):
    return np.sqrt(np.mean((y - expected) ** 2)) / expected.std()


def assert_rounded(y, expected, precision):
    least, most = ERRORS[precision]
    assert least < error(y, expected) < most


def language_model():
    """Its last product shares the table of embeddings."""
    text = """model (int64[batch, length] ids) => (float[batch, length, 300] y) {
        x = Gather(table, ids) wide = MatMul(x, up) bent = Relu(wide) narrow = MatMul(bent, down)
        h = Add(x, narrow) tied = Transpose(table) y = MatMul(h, tied) }"""
    shapes = {"table": (300, 96), "up": (96, 256), "down": (256, 96)}
    weights = np.random.default_rng(0)
    return from_text(
        text, **{name: np.float32(weights.normal(0, 0.1, shape)) for name, shape in shapes.items()}
    )


def tokens(batch, length):
    return {"ids": rng.integers(300, size=(batch, length))}


def build_images(n):
    h = x = nn.Variable((n, 64, 6, 6))
    for name, window in (("a", 3), ("b", 1)):
        with nn.parameter_scope(name):
            y = PF.convolution(h, 64, (window, window), pad=(window // 2,) * 2)
            gamma = nn.initializer.UniformInitializer((0.5, 2))
            h = F.relu(PF.batch_normalization(y, batch_stat=False, param_init={"gamma": gamma}) + h)
    h = PF.deconvolution(h, 16, (2, 2), stride=(2, 2), name="c")
    return {"x": x}, {"y": PF.affine(h, 10, name="d")}


def images(n):
    return np.float32(rng.standard_normal((n, 64, 6, 6)))


def save_onnx(path, model, **options):
    def build(batch, length):
        graph = model.graph({"ids": (batch, length)})
        return graph.inputs, graph.outputs

    return deploy.save(path, build, **options)


@pytest.mark.parametrize("precision, ratio", [("bfloat16", 0.52), ("int8", 0.3)])
def test_an_onnx_model_and_its_small_file_give_the_same_bits(precision, ratio, backend):
    plain, rounded = nbla.onnx.load(language_model()), nbla.onnx.load(language_model(), precision=precision)
    save_onnx("plain.nbla", plain)
    save_onnx("rounded.nbla", plain, precision=precision)
    assert os.path.getsize("rounded.nbla") < ratio * os.path.getsize("plain.nbla")
    compiled = deploy.load("rounded.nbla")
    for sample in (tokens(1, 1), tokens(3, 40)):
        assert_rounded(rounded(**sample), plain(**sample), precision)
        np.testing.assert_array_equal(compiled(**sample), rounded(**sample))
    assert compiled(**tokens(2, 0)).shape == (2, 0, 300)


@pytest.mark.parametrize("precision, ratio", [("bfloat16", 0.53), ("int8", 0.3)])
def test_convolutions_with_folded_normalizations(precision, ratio):
    deploy.save("plain.nbla", build_images)
    deploy.save("rounded.nbla", build_images, precision=precision)
    assert os.path.getsize("rounded.nbla") < ratio * os.path.getsize("plain.nbla")
    x = images(5)
    with nn._core.AlgorithmLog() as log:
        y = deploy.load("rounded.nbla")(x)
    assert sum(name.startswith("int8") for name in log.names) == (2 if precision == "int8" else 0)
    assert_rounded(y, deploy.load("plain.nbla")(x), precision)


@pytest.mark.parametrize("precision", ERRORS)
def test_a_result_depends_neither_on_the_batch_nor_on_the_threads(precision):
    model, ids, threads = (
        nbla.onnx.load(language_model(), precision=precision),
        tokens(30, 3)["ids"],
        nn.get_num_threads(),
    )
    whole = model(ids)
    np.testing.assert_array_equal(model(ids[7:8, :1]), whole[7:8, :1])
    nn.set_num_threads(3)
    try:
        np.testing.assert_array_equal(model(ids), whole)
    finally:
        nn.set_num_threads(threads)


@pytest.mark.parametrize("table", [np.arange(64 * 64) * 7, np.where(np.arange(64 * 64) % 5, 0.3, -np.inf)])
def test_tables_of_whole_numbers_and_masks_are_not_rounded(table):
    table = np.float32(table).reshape(64, 64)
    model = from_text("model (int64[n] ids) => (float[n, 64] y) { y = Gather(table, ids) }", table=table)
    np.testing.assert_array_equal(nbla.onnx.load(model, precision="int8")(np.arange(64)), table)


def test_a_rounded_file_is_exported_with_its_rounded_weights():
    sample, plain = tokens(2, 9), nbla.onnx.load(language_model())
    save_onnx("m.nbla", plain, precision="int8")
    nbla.onnx.export("m.onnx", deploy.load("m.nbla"))
    assert_rounded(nbla.onnx.load("m.onnx")(**sample), plain(**sample), "int8")


@pytest.mark.parametrize("precision", ERRORS)
def test_repeated_layers_keep_their_own_rounded_weights(precision):
    def build(n):
        h = x = nn.Variable((n, 128))
        for layer in range(6):
            wide = F.tanh(PF.affine(F.layer_normalization(h, None, None), 256, name=f"up{layer}"))
            h = h + PF.affine(wide, 128, name=f"down{layer}")
        return {"x": x}, {"y": h}

    deploy.save("plain.nbla", build)
    deploy.save("rounded.nbla", build, precision=precision)
    plain, rounded, x = deploy.load("plain.nbla"), deploy.load("rounded.nbla"), rng.standard_normal((9, 128))
    for rows in (9, 1, 4):
        assert_rounded(rounded(x[:rows]), plain(x[:rows]), precision)


def test_an_index_outside_a_narrow_table_is_refused():
    with pytest.raises(RuntimeError, match="from 0 to 299"):
        nbla.onnx.load(language_model(), precision="int8")(np.array([[300]]))


def test_samples_measure_the_error():
    samples = [tokens(2, 9), tokens(1, 5)]
    plain, rounded = (
        nbla.onnx.load(language_model()),
        nbla.onnx.load(language_model(), precision="int8", samples=samples),
    )
    y, expected = (np.concatenate([model(**x).ravel() for x in samples]) for model in (rounded, plain))
    assert rounded.precision_report == (pytest.approx(error(y, expected), 1e-4), 2, {"int8": 3})
    assert save_onnx("m.nbla", plain, precision="int8", samples=samples) == rounded.precision_report
    assert plain.precision_report is None


def test_samples_cost_no_run_until_the_report_is_read():
    sample = tokens(2, 9)
    expected = nbla.onnx.load(language_model(), precision="int8", samples=[sample]).precision_report
    with nn._core.AlgorithmLog() as log:
        model = nbla.onnx.load(language_model(), precision="int8", samples=[sample])
    assert not log.names
    before = model(**sample)
    ids, sample["ids"][...] = sample["ids"].copy(), 0
    assert model.precision_report == expected
    np.testing.assert_array_equal(model(ids), before)


def test_large_samples_are_kept_as_they_were():
    model = from_text(
        "model (float[n, 256] x) => (float[n, 64] y) { y = MatMul(x, w) }",
        w=np.float32(rng.random((256, 64))),
    )
    x = np.float32(rng.standard_normal((256, 300))).T
    rounded = nbla.onnx.load(model, precision="int8", samples=[{"x": x}])
    expected = error(rounded(x), nbla.onnx.load(model)(x))
    x[...] = 0
    assert rounded.precision_report.error == pytest.approx(expected, 1e-4)


def kernels_of(model, *inputs):
    with nn._core.AlgorithmLog() as log:
        model(*inputs)
    return {name for name in log.names if name.startswith("int8")}


def test_a_bound_on_the_error_keeps_the_arithmetic_that_all_processors_share():
    sample = tokens(2, 9)
    save_onnx("m.nbla", nbla.onnx.load(language_model()), precision="int8", samples=[sample], max_error=1)
    (kernel,) = kernels_of(deploy.load("m.nbla"), sample["ids"])
    assert kernel != "int8_spans"


@pytest.mark.parametrize("channels, window, rounded", [(3, 7, True), (3, 3, False), (4, 7, False)])
def test_a_first_convolution_is_rounded_if_it_has_large_patches_of_colours(channels, window, rounded):
    def build(n):
        x = nn.Variable((n, channels, 12, 12))
        return {"x": x}, {"y": PF.convolution(x, 64, (window, window))}

    samples = [{"x": rng.standard_normal((2, channels, 12, 12))}]
    report = deploy.save("m.nbla", build, precision="int8", samples=samples)
    assert (0 < report.error < 0.02) if rounded else report.error == 0


def test_a_model_that_scores_a_vocabulary_keeps_its_groups():
    def build(n):
        x = nn.Variable((n, 64))
        return {"x": x}, {"y": PF.affine(PF.affine(x, 256, name="body"), 1 << 14, name="head")}

    deploy.save("m.nbla", build, precision="int8")
    (kernel,) = kernels_of(deploy.load("m.nbla"), np.ones((2, 64), np.float32))
    assert kernel != "int8_spans"
    nn.set_precision("int8")
    assert kernels_of(inferred, build(2)[1]["y"]) == {kernel}


@pytest.mark.parametrize("max_error, kept", [(0.008, "int8"), (0.004, "bfloat16"), (0, "float32")])
def test_max_error_raises_weights_until_it_holds(max_error, kept):
    sample, plain = tokens(4, 20), nbla.onnx.load(language_model())
    options = {"precision": "int8", "samples": [sample], "max_error": max_error}
    rounded = nbla.onnx.load(language_model(), **options)
    assert save_onnx("m.nbla", plain, **options) == rounded.precision_report
    assert rounded.precision_report.weights.get("int8") != 3
    assert kept in rounded.precision_report.weights
    for model in (rounded, deploy.load("m.nbla")):
        assert error(model(**sample), plain(**sample)) <= max_error


@pytest.mark.parametrize(
    "options, kind, message",
    [
        ({"precision": "int4"}, ValueError, "precision must be 'float32', 'bfloat16' or 'int8', got 'int4'"),
        ({"samples": tokens(1, 2)}, TypeError, "samples must be a list of dictionaries"),
        ({"samples": []}, ValueError, "samples is empty"),
        (
            {"samples": [tokens(1, 2), {"x": [[1]]}]},
            ValueError,
            "sample 1 does not fit the model's inputs.*'ids'",
        ),
        ({"samples": [{"ids": [1, 2]}]}, ValueError, "sample 0 does not fit the model's inputs.*shape"),
        ({"max_error": 0.1}, ValueError, "max_error needs samples"),
        ({"max_error": np.nan, "samples": [tokens(1, 2)]}, ValueError, "max_error must be a number"),
    ],
)
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        nbla.onnx.load(language_model(), **{"precision": "int8"} | options)
    with pytest.raises(kind, match=message):
        save_onnx("m.nbla", nbla.onnx.load(language_model()), **{"precision": "int8"} | options)
    assert not os.path.exists("m.nbla")


@pytest.mark.skipif(sys.platform == "darwin", reason="executables are made for Linux and Windows")
def test_info_shows_the_precision_of_each_step():
    save_onnx("program", nbla.onnx.load(language_model()), precision="int8")
    lines = subprocess.run(
        ["./program", "--info"], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert lines[-4:] == [
        "weights  embed (300, 96): int8",
        "weights  affine (96, 256): int8",
        "weights  affine (256, 96): int8",
        "weights  affine (96, 300): int8",
    ]


def perceptron():
    x = nn.Variable.from_numpy_array(np.float32(np.random.default_rng(0).standard_normal((9, 128))))
    return PF.affine(F.relu(PF.affine(x, 128, name="a")), 128, name="b")


def inferred(y):
    y.forward(clear_buffer=True)
    return y.d.copy()


@pytest.mark.parametrize("precision", ERRORS)
def test_the_setting_rounds_inference_from_the_first_call_on(precision):
    y = perceptron()
    expected = inferred(y)
    nn.set_precision(precision)
    assert nn.get_precision() == precision
    rounded = inferred(perceptron())
    assert_rounded(rounded, expected, precision)
    for _ in range(2):
        np.testing.assert_array_equal(inferred(y), rounded)
    explanation = nn.explain(y)
    assert {step.precision for step in explanation.steps} == {precision}
    assert precision in repr(explanation).splitlines()[1].split()
    nn.set_precision("float32")
    np.testing.assert_array_equal(inferred(y), expected)


def test_the_setting_follows_written_weights():
    nn.set_precision("int8")
    y = perceptron()
    before = inferred(y)
    nn.get_parameters()["b/affine/W"].d *= 2
    np.testing.assert_array_equal(inferred(y), 2 * before)


def test_the_setting_leaves_training_alone():
    def seen():
        loss, weights, values = F.sum(perceptron() ** 2), nn.get_parameters()["a/affine/W"], []
        for flags in ({}, {}, {"clear_no_need_grad": True}, {"clear_no_need_grad": True}):
            weights.grad.zero()
            loss.forward(**flags)
            loss.backward()
            values += [loss.d.copy(), weights.g.copy()]
        return [*values, inferred(nn.grad([loss], [weights])[0])]

    expected = seen()
    nn.set_precision("int8")
    for got, wanted in zip(seen(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_the_setting_is_the_default_for_onnx_but_not_for_files():
    sample, plain = tokens(2, 9), nbla.onnx.load(language_model())
    expected = plain(**sample)
    nn.set_precision("int8")
    assert_rounded(nbla.onnx.load(language_model())(**sample), expected, "int8")
    save_onnx("m.nbla", plain)
    for model in (deploy.load("m.nbla"), nbla.onnx.load(language_model(), precision="float32")):
        np.testing.assert_array_equal(model(**sample), expected)


def test_the_setting_rounds_no_constant_that_an_import_folds():
    text = """model (float[64, 64] x) => (float[64, 64] y) {
        steps = Range(start, stop, step) square = Reshape(steps, shape) product = MatMul(square, square)
        y = Add(x, product) }"""
    numbers = {"start": np.float32(-1), "stop": np.float32(1), "step": np.float32(2 / 4096)}
    square = np.arange(-1, 1, 2 / 4096).reshape(64, 64)
    nn.set_precision("int8")
    model = nbla.onnx.load(from_text(text, shape=[64, 64], **numbers), precision="float32")
    np.testing.assert_allclose(model(np.zeros((64, 64), np.float32)), square @ square, atol=2e-5)


def test_the_environment_variable(monkeypatch):
    monkeypatch.setenv("NBLA_PRECISION", "int8")
    assert run_python("-c", "import nnabla; print(nnabla.get_precision())").stdout == "int8\n"
    monkeypatch.setenv("NBLA_PRECISION", "half")
    assert (
        "(NBLA_PRECISION) must be 'float32', 'bfloat16' or 'int8'" in run_python("-c", "import nbla").stderr
    )


def test_a_model_stays_rounded_right_after_its_weights_change():
    sample, model = tokens(2, 9), nbla.onnx.load(language_model(), precision="int8")
    before = model(**sample)
    for weight in model.get_parameters().values():
        weight.d = weight.d.copy()
    np.testing.assert_array_equal(model(**sample), before)


@pytest.mark.parametrize("x", [np.zeros((0, 64, 6, 6)), np.full((1, 64, 6, 6), np.nan)])
def test_samples_that_measure_nothing_are_refused(x):
    with pytest.raises(ValueError, match="the samples give no finite result"):
        deploy.save("m.nbla", build_images, precision="int8", samples=[{"x": x}], max_error=1e-4)
