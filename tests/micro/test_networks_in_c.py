"""Whole networks as C: here under the sanitizers, and on an emulated Cortex-M4."""

import re

import numpy as np
import pytest

import tiny_networks
from c_programs import Job, needs_board, run_in_c, sizes_on_board
from microcontroller import gestures
from nbla import micro
from tiny_networks import MLPERF_TINY, VARIED, model_of, random_inputs

STATE = {"lstm": {"h": "y1", "c": "y2"}}
RUNS = 3


def least_ram(model, **options):
    with pytest.raises(ValueError, match="does not fit in -1 bytes of RAM") as refusal:
        micro.translate(model, "model", ram=-1, **options)
    return int(re.search(r"the least that would do is (\d+)", str(refusal.value))[1])


def job_and_expected(model, name, state=None, **options):
    """The samples begin with the inputs of the runs, so that no value is out of range."""
    state = state or {}
    inputs, runs, expected = random_inputs(model, RUNS, 1), [], []
    carried = {x: np.zeros_like(inputs.pop(x)[0]) for x in state}
    for run in range(RUNS):
        runs.append([values[run] for values in inputs.values()])
        results = model(**dict(zip(inputs, runs[-1], strict=True)), **carried)
        outputs = {f"y{i}": y for i, y in enumerate(results if isinstance(results, tuple) else [results])}
        carried = {x: outputs.pop(y) for x, y in state.items()}
        expected.append(list(outputs.values()))
    return Job(micro.translate(model, name, state=state, **options), runs, expected[0]), expected


def all_forms(networks):
    """Each network in both precisions, and again in the least RAM if tiling helps."""
    jobs, expected = {}, {}
    for title, (network, shapes) in networks.items():
        model, state = model_of(network, shapes), STATE.get(title)
        for precision, samples in {"float32": None, "int8": random_inputs(model, 20, 1)}.items():
            name = f"{title}_{precision}"
            jobs[name], expected[name] = job_and_expected(model, name, state, samples=samples)
            least = least_ram(model, state=state, samples=samples)
            if least < jobs[name].source.workspace_bytes:
                name += "_tiled"
                jobs[name], expected[name] = job_and_expected(model, name, state, samples=samples, ram=least)
                assert jobs[name].source.workspace_bytes == least
    return jobs, expected


@pytest.fixture(scope="module")
def varied():
    return all_forms({network.__name__: (network, shapes) for network, shapes in VARIED.items()})


def relative_error(actual, expected):
    """The root of the mean square over all runs, as a share of the largest value, in the worst output."""
    pairs = zip(zip(*actual, strict=True), zip(*expected, strict=True), strict=True)
    return max(np.sqrt(np.mean(np.subtract(a, b) ** 2)) / np.abs(b).max() for a, b in pairs)


def as_bytes(runs):
    return [y.tobytes() for outputs in runs for y in outputs]


def check_outputs(results, expected):
    for name, runs in results.items():
        if "float32" in name:
            for actual, wanted in zip(runs, expected[name], strict=True):
                for a, b in zip(actual, wanted, strict=True):
                    np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, err_msg=name)
        else:
            assert 0 < relative_error(runs, expected[name]) < 0.03, name
        if name.endswith("_tiled"):
            assert as_bytes(runs) == as_bytes(results[name.removesuffix("_tiled")]), name


@pytest.fixture(scope="module")
def on_host(varied, tmp_path_factory):
    return run_in_c(tmp_path_factory.mktemp("host"), varied[0])


def test_varied_networks_give_nblas_outputs_under_the_sanitizers(varied, on_host):
    assert sum(name.endswith("_tiled") for name in on_host) >= 12
    check_outputs(on_host, varied[1])


@needs_board
def test_the_board_gives_nblas_outputs_and_in_int8_the_hosts_bits(varied, on_host, tmp_path):
    on_board = run_in_c(tmp_path, varied[0], on_board=True)
    check_outputs(on_board, varied[1])
    differing = [
        name for name in on_host if "int8" in name and as_bytes(on_board[name]) != as_bytes(on_host[name])
    ]
    assert not differing


def test_tiling_changes_no_bit_of_random_networks(tmp_path):
    jobs, expected = all_forms({f"random{seed}": tiny_networks.random_network(seed) for seed in range(12)})
    assert sum(name.endswith("_tiled") for name in jobs) >= 12
    check_outputs(run_in_c(tmp_path, jobs), expected)


# The largest sum of one layer's input and output in int8, with any skip connection that is live beside them.
LAYER_BYTES = {
    tiny_networks.keyword_spotting: 2 * 25 * 5 * 64,
    tiny_networks.visual_wake_words: 48 * 48 * (8 + 16),
    tiny_networks.resnet8: 3 * 32 * 32 * 16,
    tiny_networks.anomaly_detection: 640 + 128,
}


@needs_board
@pytest.mark.parametrize("network", MLPERF_TINY, ids=lambda network: network.__name__)
def test_networks_like_mlperf_tinys_are_small(network, tmp_path):
    model = model_of(network, MLPERF_TINY[network])
    samples, limits = random_inputs(model, 4, 1), {"whole": None}
    if network is tiny_networks.visual_wake_words:
        limits["whole_tiled"] = LAYER_BYTES[network] // 2
    jobs, expected = {}, {}
    for name, limit in limits.items():
        jobs[name], expected[name] = job_and_expected(model, name, samples=samples, ram=limit)
    check_outputs(run_in_c(tmp_path, jobs, on_board=True), expected)

    for name, limit in limits.items():
        source, (flash, ram, assembly, called) = jobs[name].source, sizes_on_board(tmp_path, name)
        assert ram == source.workspace_bytes <= (limit or 1.1 * LAYER_BYTES[network])
        assert flash - source.constant_bytes <= 20_000
        assert 0.5 < source.code_bytes / (flash - source.constant_bytes) < 2
        assert "smlad" in assembly
        assert called <= {"memset", "memcpy"}


@needs_board
def test_the_example_loses_at_most_a_point_in_int8(tmp_path):
    in_float32, on_board = gestures.run(tmp_path, steps=150)
    assert in_float32 > 0.9
    assert on_board >= in_float32 - 0.01
