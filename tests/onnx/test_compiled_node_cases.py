"""ONNX's node tests, compiled with symbolic sizes. At any size the result is right, or the size is refused.

NBLA_ONNX_STRIDE=1 takes every case. The judge is the importer for plain shapes.
"""

import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import nbla.onnx
from nbla import deploy
from nbla.cli import main
from onnx_node_cases import node_cases

STRIDE = int(os.environ.get("NBLA_ONNX_STRIDE", 41))
REFUSALS = (ValueError, RuntimeError)


def with_symbolic_sizes(case, axes):
    """Equal sizes share a name. Numbers and vectors after the first input become constants."""
    proto, feeds = onnx.ModelProto(), {}
    proto.CopyFrom(case.model)
    for place, (declared, x) in enumerate(zip(list(proto.graph.input), case.data_sets[0][0], strict=False)):
        x = numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        if place and x.ndim < 2:
            proto.graph.initializer.append(numpy_helper.from_array(x, declared.name))
            continue
        feeds[declared.name] = x
        for size, value in zip(declared.type.tensor_type.shape.dim, x.shape[:axes], strict=False):
            size.dim_param = f"n{value}"
    return proto, feeds


def resized(feeds, old, new):
    """The elements repeat along each axis of size ``old``."""
    return {
        name: x[np.ix_(*(np.arange(new if size == old else size) % max(size, 1) for size in x.shape))]
        for name, x in feeds.items()
    }


@pytest.mark.parametrize("name", sorted(node_cases())[::STRIDE])
@pytest.mark.parametrize("axes", [1, None], ids=["batch", "all"])
def test_right_or_refused(name, axes, tmp_path):
    proto, feeds = with_symbolic_sizes(node_cases()[name], axes)
    onnx.save(proto, tmp_path / "m.onnx")
    if main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.nbla")]):
        pytest.skip("it cannot be compiled with these sizes free")
    model, judge = deploy.load(tmp_path / "m.nbla"), nbla.onnx.load(proto)
    sizes = sorted({size for x in feeds.values() for size in x.shape} - {0})
    for inputs in [feeds, *(resized(feeds, old, new) for old in sizes for new in (0, 1, old + 1, 2 * old))]:
        try:
            results = model(*(np.float32(x) if x.dtype.name == "bfloat16" else x for x in inputs.values()))
        except REFUSALS:
            continue
        try:
            expected = judge.run(inputs)
        except REFUSALS:
            assert any(x.size == 0 for x in inputs.values()), "the model took shapes that are not valid"
            continue
        results = results if isinstance(results, tuple) else [results]
        for got, wanted in zip(results, expected.values(), strict=True):
            assert got.shape == wanted.shape
            tolerance = 2e-2 if wanted.dtype.itemsize == 2 else 1e-4
            np.testing.assert_allclose(np.float64(got), np.float64(wanted), tolerance, tolerance)
