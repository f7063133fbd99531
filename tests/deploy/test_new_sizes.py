"""What a compiled model does when its sizes change: which plans, weights and memory it keeps."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import _core, deploy
from shortcuts import noise


def layers(x):
    h = PF.batch_normalization(PF.affine(x, 8, name="a"), batch_stat=False)
    return PF.affine(F.relu(h), 8, name="b") + PF.affine(x, 8, name="c")


def model_of(function, path, width=8):
    def build(n):
        x = nn.Variable((n, width))
        results = function(x)
        return {"x": x}, dict(zip("yzw", results if isinstance(results, tuple) else [results], strict=False))

    deploy.save(path, build)
    return deploy.load(path)


def expected(x):
    y = layers(nn.Variable.from_numpy_array(x))
    y.forward()
    return y.d


def test_a_new_size_reads_no_weight(tmp_path, monkeypatch):
    # With a large array that cannot be spilled, every weight is read from the file when it is needed.
    monkeypatch.setenv("NBLA_SPILL_DIR", "")
    path = tmp_path / "model.nbla"
    model = model_of(lambda x: (layers(x), PF.affine(x[:1], 9000, name="large")), path)
    model(noise(3, 8))
    path.write_bytes(b"")
    for size in range(2, 700):  # More than keep their plans.
        x = noise(size, 8)
        y, _ = model(x)
        if size % 100 == 2:
            np.testing.assert_allclose(y, expected(x), atol=1e-5)


def test_convolutions_of_any_length_share_their_packed_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("NBLA_SPILL_DIR", "")  # So that packing again would have to read the file.

    def build(n):
        x = nn.Variable((1, 300, n))
        h = PF.convolution(x, 48, (7,), pad=(3,), name="a")
        return {"x": x}, {"y": PF.deconvolution(h, 40, (4,), stride=(2,), name="b")}

    path, algorithms = tmp_path / "model.nbla", set()
    deploy.save(path, build)
    model = deploy.load(path)
    model(noise(1, 300, 3))
    path.write_bytes(b"")
    for size in (2, 9, 70, 1000):
        inputs, outputs = build(size)
        inputs["x"].d = x = noise(1, 300, size)
        outputs["y"].forward()
        with _core.AlgorithmLog() as log:
            np.testing.assert_array_equal(model(x), outputs["y"].d)
        algorithms.update(log.names)
    assert algorithms >= {"conv_direct", "conv_winograd_1x4_by_4"}


def test_models_of_one_form_keep_their_own_weights(tmp_path):
    x, kept = noise(3, 8), []
    for number in range(6):
        nn.clear_parameters()
        model = model_of(layers, tmp_path / f"{number}.nbla")
        np.testing.assert_allclose(model(x), expected(x), atol=1e-5)
        kept += [model] * (number % 2)  # The others leave their addresses to later models.


def test_constants_that_are_equal_at_some_sizes_stay_apart_at_others(tmp_path):
    def build(m, n):
        x = nn.Variable((m, n))
        rows, columns = (F.sum(F.arange(0, size) * 2) for size in (m, n))
        return {"x": x}, {"y": F.sum(x) + rows - columns, "rows": rows, "columns": columns}

    deploy.save(tmp_path / "model.nbla", build)
    model = deploy.load(tmp_path / "model.nbla")
    for m, n in [(4, 4), (4, 5), (5, 5), (7, 2)]:
        rows, columns = m * (m - 1), n * (n - 1)
        assert list(model(np.ones((m, n), np.float32))) == [m * n + rows - columns, rows, columns]


def test_many_sizes_keep_their_plans(tmp_path):
    model, before = model_of(layers, tmp_path / "model.nbla"), _core.plans_made()
    for size in [*range(1, 101)] * 2:
        model(noise(size, 8))
    assert _core.plans_made() == before + 100


def test_memory_does_not_grow_with_the_sizes_seen(tmp_path):
    def build(n):
        x = nn.Variable((n, 256))
        table = nn.Variable((n, 256))  # A constant for each size, of 1 MB or more.
        table.data.fill(2)
        return {"x": x}, {"y": F.tanh(x) * table}

    deploy.save(tmp_path / "model.nbla", build)
    model = deploy.load(tmp_path / "model.nbla")
    gc.collect()
    before = _core.memory_use()["live"]
    for size in range(1024, 1124):
        assert model(np.zeros((size, 256), np.float32)).shape == (size, 256)
    assert _core.memory_use()["live"] - before < 20 << 20


@pytest.mark.parametrize(
    "function, reference",
    [
        (lambda x: (x, x), lambda x: (x, x)),
        (lambda x: (x * 2,) * 2, lambda x: (x * 2,) * 2),
        (lambda x: (F.transpose(y := x + 1, (1, 0)), y, y[:, 1:]), lambda x: (x.T + 1, x + 1, x[:, 1:] + 1)),
        (lambda x: (F.transpose(x + 1, (1, 0)), x - 1), lambda x: (x.T + 1, x - 1)),
    ],
)
def test_each_result_is_the_callers_own(function, reference, tmp_path):
    model, runs = model_of(function, tmp_path / "model.nbla"), []
    for size in (3, 5, 3, 2):
        x = noise(size, 8) + len(runs)
        runs.append((x.copy(), model(x)))
        x[...] = 0
    for x, results in runs:
        for y, wanted in zip(results, reference(x), strict=True):
            np.testing.assert_array_equal(y, wanted)
            y[...] = np.nan


def test_threads_run_one_plan_at_once(tmp_path):
    model = model_of(layers, tmp_path / "model.nbla")
    batches = [noise(20_000 + i % 2, 8) + i for i in range(16)]
    alone = [model(x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        for got, wanted in zip(pool.map(model, batches), alone, strict=True):
            np.testing.assert_array_equal(got, wanted)
