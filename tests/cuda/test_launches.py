"""How many kernels a step launches, and how many bytes they move."""

import json
import math

import pytest

from emulator import emulated, log_of

ENGINES = {"float": "nbla GPU", "half": "nbla GPU half", "bfloat16": "nbla GPU bfloat16"}
STEPS = f"""
import json, dry_runs
dry_runs.begin()
engines = {ENGINES}
found = {{name: dry_runs.events_of_steps("resnet50", engine, 16) for name, engine in engines.items()}}
casts = {{"ToFloat16", "FromFloat16", "ToBfloat16", "FromBfloat16"}}
for precision in ("half", "bfloat16"):
    steps, found["weights"] = dry_runs.plan_in_16_bits("resnet50", precision)
    found[f"casts in {{precision}}"] = [step.shape for step in steps if set(step.ops) <= casts]
    found[f"batched casts in {{precision}}"] = [step.ops for step in steps].count(("CastEach",))
    events = dry_runs.events_of_steps("transformer", engines[precision], 1)
    found[f"transformer in {{precision}}"] = events[0]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("dry"))
    result = emulated(STEPS, NBLA_CUDA_COMPILE="", NBLA_CUDA_CACHE=cache)
    assert "does without" not in log_of(result)
    return json.loads(result.stdout)


@pytest.mark.parametrize("precision", ENGINES)
def test_each_pass_is_one_graph_and_the_solver_one_launch(counts, precision):
    for events in counts[precision][-2:]:
        assert events["cudaGraphLaunch"] == 2 and events["solvers.cu"] == 1
        assert events["kernels"] <= 4 and events["kernels"] + events["kernels_in_graphs"] <= 600
        assert not {"cudaMalloc", "cudaStreamBeginCapture", "chain_interpreter.cu"} & events.keys()


@pytest.mark.parametrize(("precision", "batches"), [("half", 2), ("bfloat16", 3)])
def test_no_kernel_only_casts_an_activation(counts, precision, batches):
    # Each pass casts the weights and the images together, and bfloat16 the weights' gradients too.
    assert counts[f"batched casts in {precision}"] == batches
    assert counts[f"casts in {precision}"] in ([], [[]])  # the loss's gradient


def test_half_moves_at_most_six_tenths_of_the_bytes(counts):
    # The solver reads the gradient, and reads and writes the weight and its momentum. In half precision it
    # widens the gradient first. The third step is planned, but not yet a graph.
    weights = sum(map(math.prod, counts["weights"]))
    in_float, in_half = (counts[precision][1]["bytes"] + 5 * 4 * weights for precision in ("float", "half"))
    assert in_half + (2 + 4) * weights <= 0.6 * in_float


@pytest.mark.parametrize("precision", ["half", "bfloat16"])
def test_each_of_the_transformers_four_attentions_is_one_kernel_each_way(counts, precision):
    assert counts[f"transformer in {precision}"]["cudnnBackendExecute"] == 8
