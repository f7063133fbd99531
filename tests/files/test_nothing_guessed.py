"""Where a file or a description lacks something, the answer is an error rather than zeros."""

from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from model_files import call, contents, declare, network_text, run_file
from native_utils import native_errors, needs_utils
from nbla.formats import messages
from nbla.networks.functions import Arguments, portable_ops, require_arguments
from nbla.utils.nnp_graph import NnpLoader, NnpNetworkPass
from nbla.utils.save import save
from shortcuts import count, same, value, var

EXECUTOR = """executor { name: "run" network_name: "net"
    data_variable { variable_name: "x" } output_variable { variable_name: "y" } }"""


def write(*parts):
    Path("m.nntxt").write_text(network_text(declare("x", -1, 2), declare("y", -1, 2), *parts) + EXECUTOR)


@pytest.mark.parametrize(
    ("kind", "block"),
    [
        ("Softmax", "softmax_param"),
        ("LeakyReLU", "leaky_relu_param"),
        ("MulScalar", "mul_scalar_param"),
        ("Dropout", "dropout_param"),
        ("Concatenate", "concatenate_param"),
        ("Transpose", "transpose_param"),
    ],
)
def test_a_function_without_its_block_is_refused(kind, block):
    write(call(kind, "x", "y"))
    with pytest.raises(ValueError, match=f"'to_y': {kind} needs its block {block}"):
        run_file("m.nntxt")


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (call("ReLU", "x", "y"), [[0, 0], [0, 3]]),
        (call("Add2", "x x", "y"), [[-2, 0], [0, 6]]),
        (call("Sign", "x", "y"), [[-1, 0], [0, 1]]),  # As nnabla's ONNX importer writes it.
        (call("MulScalar", "x", "y", "mul_scalar_param {}"), [[0, 0], [0, 0]]),
    ],
)
def test_zeros_that_are_meant(function, expected):
    write(function)
    same(run_file("m.nntxt", x=[[-1, 0], [0, 3]]), expected)


@needs_utils
def test_the_native_reader_needs_the_same_blocks():
    for kind in portable_ops():
        function = messages.Function(name="to_y", type=kind)
        if not Arguments(function):
            continue
        write(call(kind, "x", "y"))
        is_refused = "needs its block" in native_errors("infer -c m.nntxt absent.bin")
        try:
            require_arguments(function)
        except ValueError:
            assert is_refused, kind
        else:
            assert not is_refused, kind


def test_a_parameter_without_values_cannot_be_read_until_it_is_loaded():
    write(declare("w", 1, 2, kind="Parameter"), call("Mul2", "x w", "y"))
    network = NnpLoader("m.nntxt").get_network("net")
    network.inputs["x"].d = 3
    with pytest.raises(RuntimeError, match="'w' has neither values nor an initializer"):
        network.outputs["y"].forward()
    nn.save_parameters("w.h5", {"w": var([[1, 2]])})
    nn.load_parameters("w.h5")
    same(value(network.outputs["y"]), [[3, 6], [3, 6]])


def test_a_file_without_parameters_does_not_pass_for_weights():
    nn.save_parameters("empty.h5")
    nn.load_parameters("empty.h5")  # Nothing is expected.
    write(declare("w", 1, 2, kind="Parameter"), call("Mul2", "x w", "y"))
    with pytest.raises(ValueError, match=r"'m\.nntxt' holds no parameters"):
        nn.load_parameters("m.nntxt")
    nn.parameter.get_parameter_or_create("w", (2,))
    with pytest.raises(ValueError, match=r"'empty\.h5' holds no parameters"):
        nn.load_parameters("empty.h5")


def test_values_with_the_size_of_a_batch_are_not_dropped():
    x, scale = nn.Variable((2, 3)), var(count(2, 3))
    with pytest.raises(ValueError, match=r"shape \(2, 3\) holds values.*List it under 'names'"):
        save("m.nnp", contents(x * scale, x=x))
    assert not Path("m.nnp").exists()
    nn.parameter.set_parameter("scale", scale)
    save("m.nnp", contents(x * scale, x=x))
    same(run_file("m.nnp", x=np.ones((2, 3))), count(2, 3))


def test_a_first_state_of_zeros_and_labels_from_a_data_set_are_inputs():
    x, state, t = nn.Variable((2, 3)), var(np.zeros((2, 3))), var(count(2, 3))
    save("m.nnp", contents(x + state, x=x))
    same(run_file("m.nnp", 4, x=count(4, 3)), count(4, 3))
    watched = {
        "datasets": [{"name": "data", "variables": ["x", "label"]}],
        "monitors": [{"name": "error", "network": "net", "dataset": "data"}],
    }
    save("m.nnp", contents(F.squared_error(x, t), x=x) | watched)
    assert len(NnpLoader("m.nnp").get_network("net").inputs) == 2


def test_a_misspelt_section_is_not_left_out():
    x = nn.Variable((2, 3))
    with pytest.raises(ValueError, match="'executor' is not a section"):
        save("m.nnp", contents(x * 2, x=x) | {"executor": []})


def test_taking_out_a_function_that_is_not_there_leaves_the_network_whole(caplog):
    write(call("ReLU", "x", "y"))
    changes = NnpNetworkPass()
    changes.drop_function("Dropout_1")
    network = NnpLoader("m.nntxt").get_network("net", 1, changes)
    assert network.outputs["y"].parent.name == "ReLU"
    assert "no function named 'Dropout_1'" in caplog.text


def test_an_input_under_a_misspelt_name_is_not_left_out():
    write(call("ReLU", "x", "y"))
    changes = NnpNetworkPass()
    changes.set_variable("to_z", nn.Variable((1, 2)))
    with pytest.raises(ValueError, match="to_z"):
        run_file("m.nntxt", callback=changes)
