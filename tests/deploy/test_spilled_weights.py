"""Weights leave memory once they are packed, and nothing that happens to them or their file shows that."""

import io
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

import nbla.functions as F
import nbla.onnx
import nbla.solvers as S
from deployed_models import builder
from nbla import _core, deploy
from nbla.onnx._import.parsing import parse_model
from shortcuts import noise, var

WIDTH = 320
WEIGHTS, X = noise(WIDTH, WIDTH), noise(3, WIDTH)

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or _core.spilled_array(WEIGHTS.shape, np.float32, [WEIGHTS.tobytes()]) is None,
    reason="needs Linux, and a disk with room",
)


def assert_product(found, weights=WEIGHTS):
    np.testing.assert_allclose(found, X @ weights, atol=1e-3)


def resident_bytes(variable):
    """Of the mapping that a spilled variable's data is."""
    address = variable.data.get_data("r").ctypes.data
    with open("/proc/self/smaps") as lines:
        next(line for line in lines if line.startswith(f"{address:x}-"))
        return 1024 * int(next(line for line in lines if line.startswith("Rss:")).split()[1])


def product_model(form="raw"):
    tensor = numpy_helper.from_array(WEIGHTS, "w")
    if form == "floats":
        tensor = helper.make_tensor("w", onnx.TensorProto.FLOAT, WEIGHTS.shape, WEIGHTS.ravel().tolist())
    nodes = [helper.make_node("Constant", [], ["w"], value=tensor)] if form == "node" else []
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", WIDTH]) for name in "xy")
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    return helper.make_model(helper.make_graph([*nodes, product], "g", [x], [y], [] if nodes else [tensor]))


def planned_product(weights):
    y = F.affine(var(X), weights)
    for _ in range(2):
        y.forward(clear_buffer=True)
    return y


@pytest.mark.parametrize("form", ["raw", "floats", "node", "external"])
def test_an_onnx_model_holds_no_original_and_outlives_its_files(form, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(product_model(form), path, save_as_external_data=form == "external")
    with path.open("rb") as stream:
        assert parse_model(stream)[0].ByteSize() < 1000
    model = nbla.onnx.load(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    assert_product(model(X))
    [weights] = model.get_parameters().values()
    assert resident_bytes(weights) == 0
    np.testing.assert_array_equal(weights.data.get_data("r"), WEIGHTS)
    weights.d *= 2
    assert_product(model(X), 2 * WEIGHTS)
    assert_product(model(X), 2 * WEIGHTS)
    assert resident_bytes(weights) == 0


def test_a_large_tensor_of_the_wrong_length_or_cut_short_is_refused():
    proto = product_model()
    with pytest.raises(ValueError, match="damaged, or not an ONNX model"):
        nbla.onnx.load(io.BytesIO(proto.SerializeToString()[:-1000]))
    proto.graph.initializer[0].raw_data += bytes(4)
    with pytest.raises(ValueError, match="tensor 'w': its shape takes 409600 bytes, but it has 409604"):
        nbla.onnx.load(proto.SerializeToString())


@pytest.mark.parametrize("form", ["raw", "node"])
def test_a_changed_file_is_parsed_as_protobuf_parses_it(form):
    content, rng = product_model(form).SerializeToString(), np.random.RandomState(0)
    start = content.index(WEIGHTS.tobytes())
    structure = [*range(start), *range(start + WEIGHTS.nbytes, len(content))]
    for place in rng.choice(structure, 150):
        changed = content[:place] + rng.bytes(1) + content[place + 1 :]
        try:
            expected = onnx.ModelProto.FromString(changed)
        except DecodeError:
            with pytest.raises(ValueError, match="damaged"):
                parse_model(io.BytesIO(changed))
            continue
        proto, left_in_file = parse_model(io.BytesIO(changed))
        attributes = [attribute for node in proto.graph.node for attribute in node.attribute]
        for tensor in [*proto.graph.initializer, *(attribute.t for attribute in attributes)]:
            if tensor.raw_data in left_in_file:
                tensor.raw_data = left_in_file[tensor.raw_data].read()
        assert proto.SerializeToString() == expected.SerializeToString()


def test_a_compiled_model_outlives_its_file(tmp_path):
    path, bias = tmp_path / "m.nbla", noise(WIDTH)
    deploy.save(path, builder(lambda x: F.affine(x, var(WEIGHTS), var(bias)), (None, WIDTH)))
    model, from_memory = deploy.load(path), deploy.load(io.BytesIO(path.read_bytes()))
    path.write_bytes(b"")
    assert_product(model(X) - bias)
    assert_product(from_memory(X) - bias)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs Linux's list of descriptors")
def test_a_compiled_model_that_holds_all_its_arrays_keeps_no_file_open(tmp_path):
    deploy.save(tmp_path / "m.nbla", builder(lambda x: x + var([[1, 3, 2]]), (None, 3)))
    before = len(os.listdir("/proc/self/fd"))
    models = [deploy.load(tmp_path / "m.nbla") for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) <= before
    assert models[-1](np.ones((1, 3))).tolist() == [[2, 4, 3]]


def test_an_executable_computes_with_weights_that_it_maps(tmp_path):
    program, x, y = tmp_path / "m", tmp_path / "x.npy", tmp_path / "y.npy"
    table = noise(WIDTH, WIDTH)

    deploy.save(program, builder(lambda x: F.affine(x, var(WEIGHTS)) + var(table)[7:8], (None, WIDTH)))
    np.save(x, X)
    subprocess.run([program, x, "-o", y], check=True)
    assert_product(np.load(y) - table[7])


def test_a_graph_can_be_trained_after_its_weights_were_spilled():
    weights = var(WEIGHTS).apply(need_grad=True)
    y = planned_product(weights)
    assert resident_bytes(weights) == 0
    before = weights.data.get_data("r")
    solver = S.Sgd(0.5)
    solver.set_parameters({"w": weights})
    weights.g = 1
    solver.update()
    y.forward(clear_buffer=True)
    assert_product(y.d, WEIGHTS - 0.5)
    np.testing.assert_array_equal(before, WEIGHTS)
    planned_product(weights)
    assert not _core.is_spilled(weights.data)


def test_the_only_owner_of_spilled_weights_can_write_to_them():
    weights = var(WEIGHTS)
    live = _core.memory_use()["live"]
    _core.spill(weights.data)
    assert _core.memory_use()["live"] == live - WEIGHTS.nbytes
    weights.d[0] = 5
    np.testing.assert_array_equal(weights.d[1:], WEIGHTS[1:])
    assert (weights.d[0] == 5).all()


def test_weights_with_a_live_view_stay_in_memory():
    weights = var(WEIGHTS)
    view = weights.d
    _core.spill(weights.data)
    y = planned_product(weights)
    view *= 2
    y.forward(clear_buffer=True)
    assert_product(y.d, 2 * WEIGHTS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_keeps_weights_that_its_parent_drops():
    weights = var(WEIGHTS)
    _core.spill(weights.data)
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        os.read(wait, 1)
        os._exit(not np.array_equal(weights.data.get_data("r"), WEIGHTS))
    weights.data.clear()
    os.write(go, b"x")
    os.close(wait), os.close(go)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("folder", ["", "absent"])
def test_without_a_folder_the_weights_stay_in_memory(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("NBLA_SPILL_DIR", folder and str(tmp_path / folder))
    model = nbla.onnx.load(product_model().SerializeToString())
    assert_product(model(X))
    assert not _core.is_spilled(model.get_parameters()["w"].data)
