"""Flags and settings of a model count, or else the command says why not."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from model_files import contents
from native_utils import native_errors, native_fails, needs_utils
from nbla import deploy
from nbla.utils.save import save
from shortcuts import same


@pytest.mark.parametrize(
    "line",
    [
        "convert --size n=1 --size n=2 m.onnx m.nnp",
        "convert -b 1 -b 2 m.nnp m.onnx",
        "compile m.onnx -o m --shape x=N,1 --shape x=N,2",
        "compile m.nnp -o a --output b",
        "train -c m.nntxt -p a.h5 -p b.h5 -o out",
        "train -c m.nntxt -o out -r -r",
    ],
)
def test_a_flag_given_twice(cli, line):
    assert "given twice" in cli.fails(line)


@needs_utils
def test_a_native_flag_given_twice(cli):
    assert "--param is given twice" in native_fails("train -c m.nntxt -p a.h5 --param b.h5 -o out", 2)


def save_model(function, **settings):
    x = nn.Variable((2, 2))
    described = contents(function(x), x=x)
    described["executors"][0].update(settings)
    save("m.nnp", described)
    Path("data.csv").write_text("x__0,x__1\n1,2\n3,5\n")
    np.ones(4, np.float32).tofile("in.bin")


MODES = {
    "Dropout": lambda x, training: F.dropout(x, 0.5 if training else 0),
    "BatchNormalization": lambda x, training: PF.batch_normalization(x, batch_stat=training),
    "RandomFlip": lambda x, training: F.random_flip(x, [1]) if training else F.flip(x, [1]),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", MODES)
@pytest.mark.parametrize("line", ["compile m.nnp -o m.nbla", "forward -c m.nnp -d data.csv -o out"])
def test_training_mode_is_told(cli, caplog, line, kind, training):
    save_model(lambda x: MODES[kind](x, training))
    cli(line)
    assert caplog.text.count(f"in training mode, at ['{kind}']") == caplog.text.count("WARNING") == training


@pytest.mark.parametrize("settings", [{}, {"flip_lr": True}, {"contrast": 2}, {"max_scale": 1.5}])
def test_random_image_augmentation_is_told(cli, caplog, settings):
    save_model(lambda x: F.image_augmentation(x.reshape((2, 1, 1, 2)), **settings))
    cli("compile m.nnp -b 2 -o m.nbla")
    assert ("in training mode, at ['ImageAugmentation']" in caplog.text) == bool(settings)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", ["Dropout", "BatchNormalization"])
@pytest.mark.parametrize("line", ["compile m.onnx -o m.nbla", "forward -c m.onnx -d data.csv -o out"])
def test_training_mode_of_an_onnx_model_is_told(cli, caplog, line, kind, training):
    if kind == "Dropout":
        stored = {"ratio": np.float32(0.5), "training": np.bool_(training)}
        node = helper.make_node(kind, ["x", *stored], ["y"])
    else:
        stored = {name: np.ones(2, np.float32) for name in ("scale", "bias", "mean", "variance")}
        outputs = ["y", "new_mean", "new_variance"] if training else ["y"]
        node = helper.make_node(kind, ["x", *stored], outputs, training_mode=int(training))
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["N", 2]) for name in "xy")
    initializers = [numpy_helper.from_array(np.asarray(values), name) for name, values in stored.items()]
    graph = helper.make_graph([node], "net", [x], [y], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "m.onnx")
    Path("data.csv").write_text("x__0,x__1\n1,2\n3,5\n")
    cli(line)
    assert caplog.text.count(f"in training mode, at ['{kind}']") == caplog.text.count("WARNING") == training


@needs_utils
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("kind", MODES)
def test_training_mode_is_told_natively(cli, kind, training):
    save_model(lambda x: MODES[kind](x, training))
    said = native_errors("infer -c m.nnp -b 2 in.bin")
    assert ("in training mode" in said and kind in said) if training else not said


@pytest.mark.parametrize("seed", [-1, 7])
@pytest.mark.parametrize(("kind", "expected"), [("mean", 4), ("std", 1)])
def test_a_compiled_model_makes_every_evaluation(cli, kind, expected, seed):
    save_model(lambda x: F.dropout(x, 0.5, seed) + 3, num_evaluations=50, repeat_evaluation_type=kind)
    cli("compile m.nnp -o m.nbla")
    found = deploy.load("m.nbla")(np.ones((20, 2), np.float32))
    same(found, np.full((20, 2), expected), atol=0.8)


def test_back_propagation_is_refused_where_it_would_change_the_result(cli):
    save_model(lambda x: x * 2, need_back_propagation=True)
    cli("forward -c m.nnp -d data.csv -o out")
    buffer = nn.parameter.get_parameter_or_create("buffer", (2, 2))
    save_model(lambda x: F.vat_noise(x, buffer), need_back_propagation=True)
    assert "needs back-propagation for its VATNoise" in cli.fails("forward -c m.nnp -d data.csv -o out")


@pytest.mark.parametrize(
    "line",
    [
        "forward -c m.nntxt -d line.csv -o out",
        "compile m.nntxt -o m.nbla",
        "convert m.nntxt m.onnx",
        pytest.param("native", marks=needs_utils),
    ],
)
def test_no_prediction_with_untrained_weights(cli, line_model, line):
    Path("m.nntxt").write_text(Path("line.nntxt").read_text().replace('"Constant"', '"Normal"'))
    message = native_fails("infer -c m.nntxt in.bin") if line == "native" else cli.fails(line)
    assert "'w' has no trained values" in message
