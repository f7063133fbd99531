"""Wide values stay exact in exported models, and inputs keep their declared types in every file."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nbla as nn
import nbla.functions as F
from exporting import Runtime, exported
from nbla import deploy
from nbla.cli import main
from nbla.utils.nnp_graph import NnpLoader
from shortcuts import value

variable = nn.Variable.from_numpy_array
IDS = 2**40 + np.array([[3, 0, 5], [1, 4, 2]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.concatenate(x[:, 1:], F.constant(0.5, (2, 1))),
        lambda x: F.where(F.greater(x, x[:, :1]), x, F.flip(x, [1])),
        lambda x: F.not_equal_scalar(x, 2**40 + 1),
        lambda x: F.bool_fill(x, F.less_equal_scalar(x, 2**40 + 1.5), -1),
        lambda x: F.pad(x, (1, 0), constant_value=2**40 + 7),
    ],
)
def test_export_is_exact(function):
    x = variable(IDS)
    y = function(x)
    found = exported({"x": x}, [y], dynamic_batch=False)(x=IDS)[0]
    np.testing.assert_array_equal(found, value(y), strict=True)


def test_float64_constant_does_not_widen_an_exported_network():
    x = nn.Variable((2, 3))
    y = F.concatenate(x, variable(np.ones((2, 1))))
    assert exported({"x": x}, [y], dynamic_batch=False).dtypes["y0"] == np.float32


def as_nnp(folder, dtype, code):
    """A model that tells where its input is ``code``."""
    nodes = [
        helper.make_node("Equal", ["x", "code"], ["found"]),
        helper.make_node("Cast", ["found"], ["y"], to=onnx.TensorProto.FLOAT),
    ]
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", 2])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(code, dtype), "code")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "source.onnx")
    assert not main(["convert", str(folder / "source.onnx"), str(folder / "model.nnp")])
    return str(folder / "model.nnp")


@pytest.mark.parametrize(
    ("dtype", "code", "other"),
    [
        (np.int64, 2**40, 2**40 + 1),
        (np.int32, 3, 4),
        (np.uint8, 3, 4),
        (np.bool_, True, False),
        (np.float16, 0.5, 1),
        (np.float64, 1, 1 + 2**-40),
    ],
)
def test_inputs_keep_their_types_through_an_nnp(tmp_path, dtype, code, other):
    path, x = as_nnp(tmp_path, dtype, code), np.array([[code, other]], dtype)
    assert NnpLoader(path).get_network("net").inputs["x"].d.dtype == dtype

    assert not main(["compile", path, "-o", str(tmp_path / "model.nbla")])
    compiled = deploy.load(tmp_path / "model.nbla")
    assert compiled.inputs[0].dtype == dtype and compiled(x).tolist() == [[1, 0]]

    assert not main(["convert", path, str(tmp_path / "back.onnx")])
    back = Runtime(str(tmp_path / "back.onnx"))
    assert back.dtypes["x"] == dtype and back(x=x)[0].tolist() == [[1, 0]]
