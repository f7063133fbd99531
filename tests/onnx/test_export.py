"""Whole models: the batch axis, opsets, names, errors, files, and the way back through the importer."""

import io
import logging

import numpy as np
import onnx
import pytest

import nbla as nn
import nbla.functions as F
import nbla.onnx
import nbla.parametric_functions as PF
from exporting import Runtime, exported
from model_files import GRAPHS, classifier
from nbla.function import PythonFunction
from nbla.onnx._export import writing
from shortcuts import noise, same, value, var


def residual(x):
    h = PF.batch_normalization(PF.convolution(x, 4, (3, 3), pad=(1, 1), name="a"), batch_stat=False)
    h = F.max_pooling(F.relu(h), (3, 3), (2, 2), pad=(1, 1))
    h = h + F.relu6(PF.depthwise_convolution(h, (3, 3), pad=(1, 1), name="b"))
    return F.softmax(PF.affine(F.global_average_pooling(h), 5))


def generator(x):
    h = PF.deconvolution(x, 4, (4, 4), pad=(1, 1), stride=(2, 2))
    h = F.swish(PF.group_normalization(h, 2))
    h = F.interpolate(F.unpooling(h, (2, 2)), scale=(1.5, 1.5), mode="linear")
    return F.tanh(PF.instance_normalization(F.pad(h, (1, 1, 1, 1), "reflect")))


def across_the_batch(x):
    """Sizes and divisors that are the batch size, a multiple of it and its square."""
    similarity = F.trilu(F.batch_matmul(x, x, transpose_b=True), k=1)
    doubled = F.concatenate(x, F.sort(x, axis=1) + F.constant(2, x.shape), axis=0)
    return F.norm_normalization(doubled, axes=1) * F.reshape(F.mean(similarity), (1, 1))


def text(ids):
    h = PF.layer_normalization(PF.embed(ids, 11, 6), batch_axis=(0, 1))
    return F.gelu(PF.affine(h, 3, base_axis=2))[:, -1]


MODELS = {
    residual: (3, 8, 8),
    generator: (2, 3, 3),
    across_the_batch: (6,),
    text: (7,),
    classifier: (1, 8, 8),
}


def sample(model, batch_size):
    shape = (batch_size, *MODELS[model])
    return (
        np.random.RandomState(0).randint(0, 11, shape).astype(np.float32) if model is text else noise(*shape)
    )


def built(model, batch_size):
    x = nn.Variable((batch_size, *MODELS[model]))
    y = model(x)
    for index, parameter in enumerate(nn.get_parameters(grad_only=False).values()):
        parameter.d = parameter.d + np.abs(noise(*parameter.shape, seed=index)) / 4
    return {"x": x}, {"y": y}


@pytest.mark.parametrize("built_for", [1, 2])
@pytest.mark.parametrize("model", MODELS)
def test_any_batch_size_runs(model, built_for):
    runtime = exported(*built(model, built_for))
    assert runtime.shapes["x"] == ["batch", *MODELS[model]]
    assert runtime.shapes["y"][0] == ("2*batch" if model is across_the_batch else "batch")
    for batch_size in (1, 3, 6):
        x = sample(model, batch_size)
        same(runtime(x=x)[0], value(model(var(x))), atol=2e-5)


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 21])
@pytest.mark.parametrize("model", [residual, generator, classifier])
def test_opsets(model, opset):
    runtime = exported(*built(model, 2), opset=opset)
    assert runtime.model.opset_import[0].version == opset
    x = sample(model, 3)
    same(runtime(x=x)[0], value(model(var(x))), atol=2e-5)


@pytest.mark.parametrize("model", MODELS)
def test_round_trip_through_the_importer(model):
    imported = nbla.onnx.load(exported(*built(model, 2)).model)
    x = sample(model, 3)
    want = value(model(var(x)))
    same(imported(x), want, atol=2e-5)
    graph = imported.graph({"x": x.shape})
    same(exported(graph.inputs, graph.outputs, parameters=graph.parameters)(x=x)[0], want, atol=2e-5)


@pytest.mark.parametrize("built_for", [1, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_what_is_saved_for_any_batch_size_is_exported_so(name, built_for):
    x = nn.Variable((built_for, 3, 4))
    runtime = exported({"x": x}, [GRAPHS[name](x)])
    same(runtime(x=noise(5, 3, 4))[0], value(GRAPHS[name](var(noise(5, 3, 4)))))


def test_the_batch_axis_of_a_sequence_is_its_second():
    def network(x, h):
        return PF.gru(x, h, num_layers=2, bidirectional=True, training=False)[0]

    x, h = nn.Variable((5, 3, 4)), nn.Variable((2, 2, 3, 6))
    runtime = exported({"x": x, "h": h}, [network(x, h)], dynamic_batch={"x": 1, "h": 2})
    assert runtime.shapes == {"x": [5, "batch", 4], "h": [2, 2, "batch", 6], "y0": [5, "batch", 12]}
    x, h = noise(5, 7, 4), noise(2, 2, 7, 6)
    same(runtime(x=x, h=h)[0], value(network(var(x), var(h))))


def test_layers_become_their_own_ops_with_named_weights():
    runtime = exported(*built(residual, 2))
    assert runtime.op_types == [
        *("Conv", "BatchNormalization", "Relu", "MaxPool", "Conv", "Clip", "Add"),
        *("GlobalAveragePool", "Reshape", "Gemm", "Softmax"),
    ]
    assert nn.get_parameters(grad_only=False).keys() <= {w.name for w in runtime.model.graph.initializer}


def test_indices_are_integers():
    assert exported(*built(text, 2)).dtypes == {"x": np.int32, "y": np.float32}


def test_constant_indices_stay_integers():
    x, indices = var(noise(2, 3)), np.array([[2, 0], [1, 1]])
    runtime = exported({"x": x}, [F.gather(x, var(indices), axis=1, batch_dims=1)])
    same(runtime(x=x.d)[0], np.take_along_axis(x.d, indices, 1))


def test_a_graph_for_one_batch_size_says_so(caplog):
    x = var(noise(3, 4))
    y = F.stack(*reversed(F.split(x)))
    with caplog.at_level(logging.WARNING, "nnabla"):
        runtime = exported({"x": x}, [y])
    assert "fixed batch size" in caplog.text
    assert runtime.shapes["x"] == [3, 4]
    same(runtime(x=x.d)[0], x.d[::-1])


def test_assigning_to_a_column_fixes_the_batch_size():
    x = nn.Variable((2, 3))
    y = F.identity(x)
    y[:, 1] = 0
    runtime = exported({"x": x}, [y])
    assert runtime.shapes["x"] == [2, 3]
    same(runtime(x=noise(2, 3))[0], noise(2, 3) * [1, 0, 1])


def test_a_table_along_the_batch_axis_fixes_it():
    x = var(noise(4))
    runtime = exported({"x": x}, [F.pad(x, (2, 9), "reflect")])
    assert runtime.shapes["x"] == [4]
    same(runtime(x=x.d)[0], np.pad(x.d, (2, 9), "reflect"))


def test_the_batch_can_be_kept():
    assert exported(*built(residual, 2), dynamic_batch=False).shapes == {"x": [2, 3, 8, 8], "y": [2, 5]}


def test_sizes_that_depend_on_values():
    x = var(noise(4, 3))
    kept = F.bool_gather(x, F.greater_scalar(x[:, 0], 0))
    runtime = exported({"x": x}, [F.huber_loss(kept, 2 * kept), F.sum(kept * kept, axis=1)])
    assert runtime.shapes["y0"] == ["", 3]
    for seed in range(3):
        x = noise(9, 3, seed=seed)
        rows = x[x[:, 0] > 0]
        same(runtime(x=x)[0], np.where(abs(rows) < 1, rows**2, 2 * abs(rows) - 1))
        same(runtime(x=x)[1], (rows**2).sum(1))


def test_a_gradient_graph():
    x = var(noise(2, 4), need_grad=True)
    [slope] = nn.grad([F.sum(F.tanh(PF.affine(x, 3)))], [x])
    same(exported({"x": x}, [slope])(x=x.d)[0], value(slope))


def test_inputs_may_be_inner_values_and_outputs_may_repeat():
    x, scale = nn.Variable((2, 3)), var(noise(1, 3))
    h = F.random_erase(F.reshape(x, (2, 1, 1, 3))).reshape((2, 3))
    y = h * scale
    results = exported({"h": h}, {"y": y, "again": y, "same": F.identity(h), "scale": scale})(h=noise(2, 3))
    for got, want in zip(results, [noise(2, 3) * scale.d] * 2 + [noise(2, 3), scale.d], strict=True):
        same(got, want)


def test_quantized_layers_keep_their_integer_ops():
    def rounded(x):
        scale, zero = var(np.full((1, 1), 0.05, np.float32)), var(np.full((1, 1), 3, np.float32))
        return F.dequantize_linear(F.quantize_linear(x, scale, zero, "HALF_TO_EVEN"), scale, zero)

    x = var(noise(2, 4))
    y = F.affine(rounded(x), rounded(var(noise(4, 3))))
    runtime = exported({"x": x}, [y])
    assert runtime.op_types == [*["QuantizeLinear", "DequantizeLinear"] * 2, "MatMul"]
    same(runtime(x=x.d)[0], value(y))


def test_incremental_quantization_uses_the_frozen_weights():
    x = var(noise(2, 6))
    y = PF.inq_affine(x, 4, inq_iterations=(0,))
    same(exported({"x": x}, [y])(x=x.d)[0], value(y))


def test_training_mode_is_exported_as_it_is_with_a_warning(caplog):
    x = var(noise(50, 40) + 3)
    y = F.dropout(PF.batch_normalization(x, batch_stat=True), 0.25)
    with caplog.at_level(logging.WARNING, "nnabla"):
        [got] = exported({"x": x}, [y])(x=x.d)
    assert "BatchNormalization_1, Dropout_1 work as in training" in caplog.text
    assert np.mean(got == 0) == pytest.approx(0.25, abs=0.05)
    same(got[got != 0], ((x.d - x.d.mean(0)) / x.d.std(0))[got != 0] / 0.75, atol=1e-4)
    assert not nn.get_parameters(grad_only=False)["bn/mean"].d.any()


class Copy(PythonFunction):
    name = "Copy"

    def min_outputs(self):
        return 1

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)


def test_one_error_lists_every_problem_and_nothing_is_written(tmp_path):
    x, forgotten = nn.Variable((2, 3, 8, 8)), nn.Variable((2, 3, 8, 8)).apply(name="t")
    y = F.cumsum(F.random_erase(F.random_erase(Copy(None)(x)))) + forgotten
    z = F.cumprod(F.nonzero(x), axis=1)
    with pytest.raises(nbla.onnx.UnsupportedError) as caught:
        nbla.onnx.export(tmp_path / "m.onnx", {"x": x}, {"y": y, "z": z}, opset=10)
    assert str(caught.value).splitlines() == [
        "cannot export to ONNX opset 10:",
        "  Copy_1: it is written in Python",
        "  RandomErase_1: ONNX has nothing like RandomErase",
        "  RandomErase_2: ONNX has nothing like RandomErase",
        "  CumSum_1: ONNX's CumSum needs opset 11",
        "  Add2_1: it reads 't' of shape (2, 3, 8, 8), which has no values and is not an input",
        "  CumProd_1: the size of its input depends on values",
    ]
    assert not list(tmp_path.iterdir())


def test_the_default_opset_rises_as_far_as_a_function_needs():
    x, grid = nn.Variable((1, 2, 3, 3, 3)), nn.Variable((1, 2, 2, 2, 3))
    assert exported({"x": x}, [x + 1]).model.opset_import[0].version == 17
    assert exported({"x": x, "g": grid}, [F.warp_by_grid(x, grid)]).model.opset_import[0].version == 20


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, y: {"inputs": [x]}, TypeError, "inputs must be a dictionary"),
        (lambda x, y: {"outputs": {"y": y.data}}, TypeError, "outputs must be a dictionary"),
        (lambda x, y: {"outputs": {}}, ValueError, "must not be empty"),
        (lambda x, y: {"outputs": {"x": y}}, ValueError, "both an input and an output"),
        (lambda x, y: {"inputs": {"a": x, "b": x}}, ValueError, "two names"),
        (lambda x, y: {"dynamic_batch": {"x": 1}}, ValueError, "no input 'x' with an axis 1"),
        (lambda x, y: {"opset": 6}, ValueError, "opset must be from 7"),
    ],
)
def test_bad_arguments(change, error, message):
    x = nn.Variable((2,))
    y = x + 1
    with pytest.raises(error, match=message):
        nbla.onnx.export(io.BytesIO(), **{"inputs": {"x": x}, "outputs": {"y": y}} | change(x, y))


@pytest.mark.parametrize("by_request", [True, False])
def test_external_data(tmp_path, monkeypatch, by_request):
    x = var(noise(2, 30))
    y = PF.affine(PF.affine(x, 50, name="a"), 20, name="b")
    monkeypatch.setattr(writing, "LARGEST_MESSAGE", 2**31 - 1 if by_request else 10000)
    path = tmp_path / "modèle.onnx"
    for _ in range(2):
        nbla.onnx.export(path, {"x": x}, {"y": y}, external_data=by_request)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["modèle.onnx", "modèle.onnx.data"]
    runtime = Runtime(str(path))
    external = [
        w.name for w in runtime.model.graph.initializer if w.data_location == onnx.TensorProto.EXTERNAL
    ]
    assert external == ["a/affine/W", "b/affine/W"]
    same(runtime(x=x.d)[0], value(y))
    same(nbla.onnx.load(path)(x.d), y.d)
    with pytest.raises(ValueError, match="needs a file name"):
        exported({"x": x}, [y], external_data=by_request)


def test_a_weight_that_is_used_many_times_is_stored_once():
    h = x = nn.Variable((2, 1, 40))
    for _ in range(5):
        h = F.reshape(F.tanh(PF.affine(h, (4, 10))), x.shape)
        h = F.batch_matmul(
            h, F.weight_standardization(nn.get_parameters()["affine/W"].reshape((1, 40, 40)), 2)
        )
    assert sum(len(w.raw_data) > 4000 for w in exported({"x": x}, [h]).model.graph.initializer) == 2


def test_a_deep_graph():
    h = x = var(noise(2, 3))
    for _ in range(1500):
        h = F.sin(h)
    same(exported({"x": x}, [h], dynamic_batch=False)(x=x.d)[0], value(h))


@pytest.mark.parametrize("move", [F.identity, lambda x: x[:, :2], lambda x: F.reshape(x[:, 1:], (2, 2, 1))])
@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_the_remainder_of_moved_integers_has_the_graphs_sign(move, dtype):
    x = nn.Variable.from_numpy_array(np.array([[-7, 8, -9], [4, -5, 6]], dtype))
    moved = move(x)
    y = F.mod2(moved, nn.Variable.from_numpy_array(np.full((1,) * moved.ndim, 4, np.int32)))
    np.testing.assert_array_equal(exported({"x": x}, [y])(x=x.d)[0], value(y))
