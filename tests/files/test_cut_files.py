"""A .protobuf is refused wherever it is cut, also between two entries."""

import io
from pathlib import Path

import pytest

import nbla as nn
import nbla.parametric_functions as PF
import nbla.solvers as S
from model_files import contents, parameter_values, step
from native_utils import native, native_fails, needs_utils
from nbla.utils.nnabla_pb2 import NNablaProtoBuf
from nbla.utils.nnp_graph import NnpLoader
from nbla.utils.save import save
from shortcuts import noise, same, solver_for, var


@pytest.fixture
def described():
    x = var(noise(1, 2))
    return contents(PF.affine(PF.affine(x, 2, name="first"), 1, name="second"), x=x)


def refuses_every_cut(load):
    content = Path("whole.protobuf").read_bytes()
    load("whole.protobuf")
    for size in range(len(content)):
        Path("cut.protobuf").write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"cut\.protobuf.*(cut short|empty)"):
            load("cut.protobuf")


def test_parameters(described):
    nn.save_parameters("whole.protobuf")
    refuses_every_cut(nn.load_parameters)


def test_a_model(described):
    save("whole.protobuf", described, include_params=True)
    refuses_every_cut(NnpLoader)


def test_solver_states(described):
    solver = solver_for(S.Momentum(), **nn.get_parameters())
    step(described["networks"][0]["outputs"]["y"], solver)
    solver.save_states("whole.protobuf")
    refuses_every_cut(solver.load_states)


def test_a_program_may_shorten_the_message_itself(described):
    nn.save_parameters("whole.protobuf")
    expected = parameter_values()["first/affine/W"]
    message = NNablaProtoBuf.FromString(Path("whole.protobuf").read_bytes())
    del message.parameter[1:]
    nn.clear_parameters()
    nn.load_parameters(io.BytesIO(message.SerializeToString()), extension=".protobuf")
    assert list(nn.get_parameters()) == ["first/affine/W"]
    same(nn.get_parameters()["first/affine/W"].d, expected)


@needs_utils
def test_the_native_reader(described):
    save("whole.protobuf", described, include_params=True)
    native("dump whole.protobuf")
    content = Path("whole.protobuf").read_bytes()
    last_entry = NNablaProtoBuf(executor=NNablaProtoBuf.FromString(content).executor).ByteSize()
    for size in (3, 5, 13, len(content) - last_entry):
        Path("cut.protobuf").write_bytes(content[:size])
        assert "cut short" in native_fails("dump cut.protobuf")
