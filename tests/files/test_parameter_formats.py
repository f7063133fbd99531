"""Parameters and solver states in each format."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
import nbla.solvers as S
from model_files import parameter_values, step
from nbla.parameter import get_parameter, get_parameter_or_create
from nbla.utils import nnabla_pb2
from shortcuts import count, noise, var

SUFFIXES = [".h5", ".protobuf", ".nntxt", ".nnp", ".safetensors"]
STATE_SUFFIXES = [".h5", ".protobuf"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("to_object", [False, True])
def test_round_trip_keeps_values_order_and_flags(suffix, to_object):
    get_parameter_or_create("z/\u5c64 \u00e9", initializer=noise(2, 3).T)
    get_parameter_or_create("a", initializer=np.float32([np.nan, -np.inf, 1e-42]), need_grad=False)
    get_parameter_or_create("scalar", initializer=np.array(3, np.float32))
    get_parameter_or_create("empty", (0, 2))
    before, target = parameter_values(), io.BytesIO() if to_object else Path(f"\u91cd\u307f 1{suffix}")
    nn.save_parameters(target, extension=suffix)
    nn.clear_parameters()
    nn.load_parameters(target, extension=suffix)
    assert [(name, v.shape) for name, v in parameter_values().items()] == [
        (n, v.shape) for n, v in before.items()
    ]
    np.testing.assert_equal(parameter_values(), before)
    assert "a" not in nn.get_parameters() and "scalar" in nn.get_parameters()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_without_parameters_loads(suffix):
    nn.save_parameters(f"none{suffix}")
    nn.load_parameters(f"none{suffix}")
    assert parameter_values() == {}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_a_truncated_file_is_named_and_changes_nothing(suffix, share):
    first = get_parameter_or_create("first", initializer=count(3))
    get_parameter_or_create("second", initializer=noise(300))
    path = Path(f"cut{suffix}")
    nn.save_parameters(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    first.d = 7
    with pytest.raises(ValueError, match=f"cannot load 'cut{suffix}'"):
        nn.load_parameters(path)
    assert first.d.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('parameter { variable_name: "w" shape { dim: 3 } data: 1 }', r"'w' has shape \(3,\), but 1 values"),
        ('parameter { variable_name: "w" shape { dim: -1 dim: -1 } data: 1 }', "'w' has shape"),
        ("parameter { data: 1 }", "no variable_name"),
        ('parameter { variable_name: "ok/inner" data: 1 }', "'ok' is a parameter"),
    ],
)
def test_unsound_parameters_are_refused(text, message):
    Path("p.nntxt").write_text('parameter { variable_name: "ok" data: 1 }' + text)
    with pytest.raises(ValueError, match=f"'p.nntxt'.*{message}"):
        nn.load_parameters("p.nntxt")
    assert parameter_values() == {}


def test_protobuf_refuses_integers_that_it_would_round():
    get_parameter_or_create("index", initializer=np.array([2**24 + 1]))
    with pytest.raises(ValueError, match="'index' holds integers"):
        nn.save_parameters("p.protobuf")
    assert list(Path().iterdir()) == []


def test_needs_proto_returns_the_parameters():
    get_parameter_or_create("w", initializer=count(2))
    nn.save_parameters("p.h5")
    (entry,) = nn.load_parameters("p.h5", needs_proto=True).parameter
    assert (entry.variable_name, list(entry.data)) == ("w", [1, 2])


def test_safetensors_from_other_libraries():
    safetensors.numpy.save_file({"w": count(2).astype(np.float16), "steps": np.array(5)}, "p.safetensors")
    header = json.dumps({"b": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    Path("b.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\xc0\x3f\x00\xc0")
    nn.load_parameters("p.safetensors")
    nn.load_parameters("b.safetensors")
    assert {name: v.tolist() for name, v in parameter_values().items()} == {
        "steps": 5,
        "w": [1, 2],
        "b": [1.5, -2],
    }
    assert list(nn.get_parameters()) == ["w", "b"]


def training(width=3, make=S.Adam):
    loss = F.mean(PF.affine(var(noise(2, 4)), width) ** 2)
    solver = make(0.1)
    solver.set_parameters(nn.get_parameters())
    return loss, solver


def through_a_message(source, solver):
    message = nnabla_pb2.Optimizer()
    source.set_states_to_protobuf(message)
    solver.set_states_from_protobuf(message)


@pytest.mark.parametrize("suffix", [*STATE_SUFFIXES, None])
@pytest.mark.parametrize("make", [S.Adam, S.Sgd, S.AMSGRAD])
def test_resumed_training_matches_an_unbroken_run(suffix, make):
    loss, solver = training(make=make)
    step(loss, solver)
    nn.save_parameters("p.h5")
    resumed = training(make=make)[1]
    if suffix:
        solver.save_states(Path(f"s{suffix}"))
        resumed.load_states(Path(f"s{suffix}"))
    else:
        through_a_message(solver, resumed)
    step(loss, solver)
    unbroken = parameter_values()
    nn.load_parameters("p.h5")
    step(loss, resumed)
    np.testing.assert_equal(parameter_values(), unbroken)
    assert resumed.get_states()["affine/W"].t == 2


@pytest.mark.parametrize("suffix", STATE_SUFFIXES)
@pytest.mark.parametrize(
    ("options", "message"), [({"width": 200}, "must have shape"), ({"make": S.Momentum}, "keeps the states")]
)
def test_states_that_do_not_fit_change_nothing(suffix, options, message):
    loss, solver = training()
    step(loss, solver)
    solver.save_states(f"s{suffix}")
    nn.clear_parameters()
    other = training(**options)[1]
    with pytest.raises(RuntimeError, match=f"cannot load 's{suffix}'.*{message}"):
        other.load_states(f"s{suffix}")
    assert [state.t for state in other.get_states().values()] == [0, 0]


@pytest.mark.parametrize("suffix", STATE_SUFFIXES)
def test_parameters_and_states_are_not_mistaken_for_each_other(suffix):
    solver = training()[1]
    solver.save_states(f"s{suffix}")
    nn.save_parameters(f"p{suffix}")
    with pytest.raises(ValueError, match=f"cannot load 'p{suffix}'"):
        solver.load_states(f"p{suffix}")
    with pytest.raises(ValueError, match=f"cannot load 's{suffix}'"):
        nn.load_parameters(f"s{suffix}")
    assert get_parameter("affine/W").shape == (4, 3)
