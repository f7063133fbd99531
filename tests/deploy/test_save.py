"""From graphs to models that take any batch size, and running those from Python."""

import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from deployed_models import build_pair, builder, compiled, pair
from model_files import GRAPHS, classifier, input_gradient
from nbla import _core, deploy
from nbla.function import PythonFunction
from shortcuts import count, noise, same, value, var
from systems import not_on_windows


def shared_weights(x):
    table = nn.parameter.get_parameter_or_create("table", (4, 4), noise(4, 4))
    return F.affine(F.affine(x, table, base_axis=2), F.transpose(table, (1, 0)), base_axis=2) * F.sum(table)


def twin_and_alias(x):
    h = F.tanh(x)
    flat = F.reshape(h, (-1, 12), inplace=True)
    return F.sum(flat) + h.get_unlinked_variable() + F.reshape(flat.get_unlinked_variable(), x.shape)


def one_left_out(x):
    y = F.add_n(x, x * 2, x * 4)
    y.parent.set_active_input_mask([True, False, True])
    return y


MORE_GRAPHS = {
    "convolutions": lambda x: classifier(F.reshape(x, (-1, 1, 3, 4))),
    "batch-statistics": lambda x: classifier(F.reshape(x, (-1, 1, 3, 4)), training=True),
    "gradient": lambda x: input_gradient(
        F.broadcast(F.reshape(x, (-1, 1, 3, 4)), (x.shape[0], 3, 3, 4)).apply(need_grad=True)
    ),
    "repeated-constant": lambda x: x + F.tile(var(count(3, 4)), (x.shape[0], 1, 1)),
    "range-of-the-batch": lambda x: x + F.reshape(F.arange(0, x.shape[0]), (-1, 1, 1)),
    "counting-constant": lambda x: x + var(count(3, 1) - count(4) * 5),
    "batch-as-a-constant": lambda x: x / F.constant(x.shape[0], (1, 1, 1)),
    "over-the-batch": lambda x: x / x.shape[0],
    "first-half": lambda x: x[: x.shape[0] // 2 + 1],
    "at-most-100": lambda x: x[: min(x.shape[0], 100)],
    "at-least-6": lambda x: x * max(x.shape[0], 6),
    "minus-zero": lambda x: 1 / (F.abs(x) * var([-0.0, 1, 2, 3])),
    "times-the-batch": lambda x: x * x.shape[0],
    "another-graph-for-one": lambda x: x + 1 if x.shape[0] == 1 else x * 2,
    "pairs": lambda x: F.batch_matmul(F.reshape(x, (1, -1, 12)), F.reshape(x, (1, -1, 12)), transpose_b=True),
    "not-a-number": lambda x: F.reset_nan(F.bool_fill(x, F.greater_scalar(x, 0), float("nan")), 3),
    "shared-weights": shared_weights,
    "twin-and-alias": twin_and_alias,
    "one-left-out": one_left_out,
    "the-input-itself": lambda x: x,
    "binary-weights": lambda x: PF.binary_connect_affine(x, 2),
}


@pytest.mark.parametrize("name", GRAPHS | MORE_GRAPHS)
def test_a_model_equals_its_graph_at_any_batch_size(name, tmp_path):
    function = (GRAPHS | MORE_GRAPHS)[name]
    model = compiled(tmp_path, function, (None, 3, 4))
    for size in (1, 2, 3, 12, 300):
        x = noise(size, 3, 4, seed=size)
        same(model(x), value(F.identity(function(var(x)))), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x + var(count(x.shape[0], 2) ** 2), "uses batch_size as the plain number"),
        (lambda x: F.add_n(*F.split(x, 0)), "uses batch_size as the plain number"),
        (lambda x: F.concatenate(x, var(count(4, 2))), "concatenate"),
    ],
)
def test_a_graph_that_does_not_follow_the_batch_is_refused_or_fixed(function, reason, tmp_path):
    with pytest.raises(deploy.BatchSizeError, match=reason):
        compiled(tmp_path, function, (None, 2))
    assert not list(tmp_path.iterdir())
    model = compiled(tmp_path, function, (None, 2), batch_size=4)
    same(model(count(4, 2)), value(function(var(count(4, 2)))))
    with pytest.raises(ValueError, match=r"'x0' must be float32 \(4, 2\), got shape \(3, 2\)"):
        model(count(3, 2))


def test_pickling_a_model_says_what_to_do(tmp_path):
    with pytest.raises(TypeError, match=r"call deploy\.load in each process"):
        pickle.dumps(compiled(tmp_path, F.relu, (None, 2)))


def test_several_fixed_batch_sizes(tmp_path):
    model = compiled(tmp_path, lambda x: x / x.shape[0], (None, 2), batch_size=[8, 2, 8])
    same(model(count(2, 2)), count(2, 2) / 2)
    same(model(count(8, 2)), count(8, 2) / 8)
    with pytest.raises(ValueError, match=r"batch_size = 4 .* compiled for batch_size = 2 or 8"):
        model(count(4, 2))


def test_ports_and_calls_by_name(tmp_path):
    deploy.save(tmp_path / "pair.nbla", build_pair)
    model = deploy.load(io.BytesIO((tmp_path / "pair.nbla").read_bytes()))
    assert model.inputs == (("x", np.float32, ("batch_size", 3)), ("shift", np.int32, ("batch_size",)))
    assert model.outputs == (
        ("scores", np.float32, ("batch_size", 2)),
        ("total", np.float32, ("batch_size", 1)),
    )
    x = np.asfortranarray(count(2, 3).astype(">f8"))
    for got, want in zip(model(shift=[5.0, -1.0], x=x), pair(x, [5, -1]), strict=True):
        same(got, want)


@pytest.mark.parametrize(
    ("inputs", "error", "pattern"),
    [
        ([count(2, 3)], TypeError, r"takes the inputs \['x', 'shift'\]"),
        ([count(2, 4), [0, 0]], ValueError, r"'x' must be float32 \(batch_size, 3\), got shape \(2, 4\)"),
        ([count(2, 3), [0, 0, 0]], ValueError, "'shift' must be .* the input 'x' has batch_size = 2"),
        ([count(1, 3), [0.5]], ValueError, "'shift' takes int32, which cannot hold the value 0.5"),
        ([count(1, 3), [2**31]], ValueError, "cannot hold"),
        ([count(1, 3), [np.nan]], ValueError, "cannot hold"),
        ([count(1, 3), ["1"]], TypeError, "'shift' must hold booleans, integers or floats"),
    ],
)
def test_bad_inputs(inputs, error, pattern, tmp_path):
    deploy.save(tmp_path / "pair.nbla", build_pair)
    model = deploy.load(tmp_path / "pair.nbla")
    with pytest.raises(error, match=pattern):
        model(*inputs)
    same(model(count(1, 3), [1])[1], [[7]])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"])
def test_inputs_constants_and_outputs_keep_any_dtype(dtype, tmp_path):
    extreme = True if dtype == "?" else (np.finfo if "f" in dtype else np.iinfo)(dtype).max
    values = np.array([[extreme, 0], [1, extreme]], dtype)
    join = _core.OpType("TypedConcatenate")
    constant = nn.Variable.from_numpy_array(values)
    model = compiled(
        tmp_path, lambda x: join.call((x, constant), (values.dtype.name, 0)), (None, 2), dtype=dtype
    )
    assert model.outputs[0] == ("y0", values.dtype, (None, 2))
    result = model(values[::-1])
    assert result.dtype == values.dtype
    assert np.array_equal(result, np.concatenate([values[::-1], values]))


def test_indices_beyond_the_reach_of_float32_stay_exact(tmp_path):
    def last_of_a_long_row(index):
        row = F.pad(var([1, 2]), (2**24, 0))
        return F.gather(row, F.reshape(index, (-1,)), axis=0)

    model = compiled(tmp_path, last_of_a_long_row, (None, 1))
    assert model.inputs[0].dtype == np.int64
    same(model([[2**24 + 1], [2**24]]), [2, 1])


def test_shapes_that_follow_from_values(tmp_path):
    def positive_rows(x):
        h = x * 2
        return F.reshape(F.bool_gather(h, F.greater_scalar(F.sum(x, 1), 0)) + 1, (-1,)), h

    model = compiled(tmp_path, positive_rows, (None, 2))
    assert [port.shape for port in model.outputs] == [(None,), ("batch_size", 2)]
    for x in (count(3, 2), -count(3, 2), noise(9, 2)):
        rows, doubled = model(x)
        same(rows, (2 * x[x.sum(1) > 0] + 1).ravel())
        same(doubled, 2 * x)


def test_random_draws_differ_by_run_and_follow_their_seed(tmp_path):
    def noisy(x):
        return F.dropout(x, 0.5, seed=7), F.dropout(x, 0.5), F.dropout(x, 0.5)

    model, x = compiled(tmp_path, noisy, (None, 64)), count(2, 64)
    seeded = noisy(var(x))[0]
    runs = [model(x) for _ in range(2)]
    for run in runs:
        same(run[0], value(seeded))
    assert len({mask.tobytes() for run in runs for mask in run}) == 6


def test_batch_sizes_and_threads_take_turns(backend, tmp_path):
    model = compiled(tmp_path, classifier, (None, 8, 6, 6))
    inputs = [noise(size, 8, 6, 6) for size in [*range(1, 12), 1, 40, 2]]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(model, inputs))
    for x, result in zip(inputs, results, strict=True):
        same(result, value(classifier(var(x))), atol=1e-5)


class Double(PythonFunction):
    name = "Double"

    def min_outputs(self):
        return 1

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)


@pytest.mark.parametrize(
    ("function", "pattern"),
    [
        (lambda x: Double()(x), "Double runs outside the library"),
        (lambda x: x + nn.Variable((1, 2)), r"shape \(1, 2\) has no values, and is not among the inputs"),
        (lambda x: F.assign(var([[0, 0]]), F.sum(x, 0, keepdims=True)), "keeps no state"),
        (lambda x: [], "must have an output"),
    ],
)
def test_what_cannot_be_compiled(function, pattern, tmp_path):
    with pytest.raises(RuntimeError, match=pattern):
        compiled(tmp_path, function, (None, 2))


def test_a_build_must_give_two_dictionaries(tmp_path):
    with pytest.raises(TypeError, match="two dictionaries"):
        deploy.save(tmp_path / "m.nbla", lambda size: F.relu(nn.Variable((size, 2))))
    with pytest.raises(ValueError, match="positive"):
        deploy.save(tmp_path / "m.nbla", builder(F.relu, (None, 2)), 0)


@not_on_windows("Windows has no FIFOs")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe.nbla"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        deploy.save(pipe, build_pair)
        assert deploy.load(reader).inputs[0].name == "x"
    assert pipe.is_fifo()
