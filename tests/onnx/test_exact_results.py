"""Means of ones and ties between elements stay exact through import and export."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import nbla as nn
import nbla.functions as F
import nbla.onnx
from nearest_elements import ROUNDINGS, SIZES, TIE_RULES, nearest_elements


def imported(op, x, sizes=None, **attributes):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(op, ["x", "", "", "sizes"] if sizes else ["x"], ["y"], **attributes)],
        "net",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(np.int64(sizes), "sizes")] if sizes else [],
    )
    return nbla.onnx.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]))(x)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GlobalAveragePool", {}),
        ("ReduceMean", {}),
        ("AveragePool", {"kernel_shape": [11, 11]}),
        ("AveragePool", {"kernel_shape": [1, 41], "pads": [0, 2, 0, 5]}),
        ("AveragePool", {"kernel_shape": [1, 41], "strides": [1, 3], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [11, 11], "dilations": [1, 2]}),
    ],
)
def test_the_mean_of_ones_is_one(op, attributes):
    assert (imported(op, np.ones((1, 2, 11, 55), np.float32), **attributes) == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("rule", TIE_RULES)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_an_imported_resize_decides_ties_in_integers(dtype, rule, rounding):
    attributes = {"mode": "nearest", "coordinate_transformation_mode": rule, "nearest_mode": rounding}
    for size, resized in SIZES:
        found = imported("Resize", np.arange(size, dtype=dtype), [resized], **attributes)
        assert found.tolist() == nearest_elements(size, resized, rule, rounding)


@pytest.mark.parametrize(("size", "resized"), SIZES)
def test_an_exported_resize_keeps_its_ties(size, resized, tmp_path):
    x, path = nn.Variable((1, 1, 1, size)), str(tmp_path / "model.onnx")
    nbla.onnx.export(path, {"x": x}, {"y": F.interpolate(x, None, (1, resized), "nearest")})
    data = np.arange(size, dtype=np.float32).reshape(x.shape)
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": data})
    assert found.ravel().tolist() == nearest_elements(size, resized, "asymmetric", "floor")


@pytest.mark.parametrize("divisor", [3, 7, -41, 255])
def test_an_exported_quotient_is_exact(divisor, tmp_path):
    x, path = nn.Variable((1, 600)), str(tmp_path / "model.onnx")
    nbla.onnx.export(path, {"x": x}, {"y": x / divisor})
    quotients = np.arange(600, dtype=np.float32)[None]
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": quotients * divisor})
    np.testing.assert_array_equal(found, quotients)
