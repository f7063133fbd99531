"""What a release has written opens, whole, in every later one. Each has a folder, which is never changed."""

from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.onnx
import nbla.solvers as S
from model_files import parameter_values, run_file
from nbla import cli, deploy
from nbla.utils.data_iterator import data_iterator_cache
from nbla.utils.load import load
from shortcuts import same

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.npz"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def expected(request, monkeypatch):
    monkeypatch.chdir(request.param)
    return dict(np.load("expected.npz"))


def test_there_is_a_release():
    assert "0.1" in [folder.name for folder in RELEASES]


def assert_holds(expected, kind, arrays):
    wanted = {name.removeprefix(f"{kind}/"): x for name, x in expected.items() if name.startswith(f"{kind}/")}
    np.testing.assert_equal(arrays, wanted)


def assert_has_its_states(expected, solver):
    states = solver.get_states()
    assert_holds(expected, "mean", {name: state.pstate["mean"].d for name, state in states.items()})
    assert {state.t for state in states.values()} == {2}


@pytest.mark.parametrize(
    "name", ["parameters.h5", "parameters.protobuf", "parameters.safetensors", "model.nnp"]
)
def test_parameters(expected, name):
    nn.load_parameters(name)
    assert_holds(expected, "parameter", parameter_values())
    assert "norm/bn/mean" not in nn.get_parameters() and "conv/conv/W" in nn.get_parameters()


def test_parameters_as_text(expected, tmp_path):
    assert cli.main(["encode_param", "-i", "text", "-p", str(tmp_path / "again.h5")]) == 0
    nn.load_parameters(tmp_path / "again.h5")
    assert_holds(expected, "parameter", parameter_values())


@pytest.mark.parametrize("name", ["solver.h5", "solver.protobuf"])
def test_solver_states(expected, name):
    nn.load_parameters("parameters.h5")
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())
    solver.load_states(name)
    assert_has_its_states(expected, solver)


@pytest.mark.parametrize("name", ["model.nnp", "model.nntxt", "model.protobuf", "training.nnp"])
def test_networks(expected, name):
    same(run_file(name, x=expected["x"]), expected["y"])
    same(run_file(name, 1, x=expected["x"][1:]), expected["y"][1:])


def test_a_training_run(expected):
    model = load(["training.nnp"], prepare_data_iterator=False)
    assert model.training_config.max_epoch == 3 and list(model.monitors) == ["error"]
    assert_has_its_states(expected, model.optimizers["fit"].solver)


def test_onnx_and_compiled_models(expected):
    same(nbla.onnx.load("model.onnx")(expected["x"]), expected["y"])
    same(deploy.load("model.nbla")(expected["x"][:1]), expected["y"][:1])


def test_a_cached_data_set(expected):
    with data_iterator_cache("cache", 2, shuffle=False, normalize=False) as batches:
        x, y = batches.next()
    assert (x.tolist(), y.tolist()) == ([[1, 2], [3, 4.5]], [[0], [1]])
