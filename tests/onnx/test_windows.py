"""Windows that ONNX's specification leaves open import as in ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

import nbla.onnx
from onnx_models import one_node
from shortcuts import noise, same


def by_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
def test_an_empty_auto_pad_is_not_set(op):
    inputs = [noise(1, 2, 5, 4), noise(2, 2, 3, 3)][: 1 + op.startswith("Conv")]
    window = {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1]}
    model, feeds = one_node(op, inputs, **window, auto_pad="")
    same(nbla.onnx.load(model)(**feeds), by_runtime(*one_node(op, inputs, **window)), atol=1e-5)


@pytest.mark.parametrize("opset", [18, 22])
@pytest.mark.parametrize(
    ("op", "more"),
    [("MaxPool", {}), ("LpPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_a_window_larger_than_the_input(op, more, opset):
    for kernel, stride, pad, ceil_mode in itertools.product((4, 5, 7), (1, 2, 7), (0, 1), (0, 1)):
        window = {"kernel_shape": [kernel, 2], "strides": [stride, 1], "pads": [pad, 0, 0, 0]}
        model, feeds = one_node(op, [noise(1, 2, 3, 4)], opset=opset, ceil_mode=ceil_mode, **window, **more)
        try:
            expected = by_runtime(model, feeds)
        except (runtime_errors.Fail, runtime_errors.RuntimeException, runtime_errors.InvalidArgument):
            with pytest.raises(ValueError, match="does not fit"):
                nbla.onnx.load(model)(**feeds)
        else:
            found = nbla.onnx.load(model)(**feeds)
            assert found.shape == expected.shape, (window, ceil_mode)
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=f"{window}, {ceil_mode}")
