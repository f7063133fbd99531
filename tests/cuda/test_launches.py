"""How many kernels a step launches, and how many bytes they move."""

import json
import math

import pytest

from emulator import emulated, log_of

STEPS = """
import json, dry_runs
dry_runs.begin()
steps, weights = dry_runs.plan_in_half("resnet50")
print(json.dumps({
    "float": dry_runs.events_of_steps("resnet50", "nbla GPU", 16),
    "half": dry_runs.events_of_steps("resnet50", "nbla GPU half", 16),
    "casts": [step.shape for step in steps if set(step.ops) <= {"ToFloat16", "FromFloat16"}],
    "weights": weights,
}))
"""


@pytest.fixture(scope="module")
def resnet50(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("dry"))
    result = emulated(STEPS, NBLA_CUDA_COMPILE="", NBLA_CUDA_CACHE=cache)
    assert "does without" not in log_of(result)
    return json.loads(result.stdout)


@pytest.mark.parametrize("precision", ["float", "half"])
def test_each_pass_is_one_graph_and_the_solver_one_launch(resnet50, precision):
    for events in resnet50[precision][-2:]:
        assert events["cudaGraphLaunch"] == 2 and events["solvers.cu"] == 1
        assert events["kernels_in_graphs"] <= 600
        assert not {"cudaMalloc", "cudaStreamBeginCapture", "chain_interpreter.cu"} & events.keys()


def test_a_step_has_at_most_600_kernels(resnet50):
    events = resnet50["float"][-1]
    assert events["kernels"] + events["kernels_in_graphs"] <= 600


def test_no_kernel_only_casts_an_activation(resnet50):
    # The weights are float32, and so are the images and the loss's gradient.
    given = [sorted(shape) for shape in (*resnet50["weights"], [8, 3, 224, 224], [])]
    assert resnet50["casts"] and not [shape for shape in resnet50["casts"] if sorted(shape) not in given]


def test_half_moves_at_most_six_tenths_of_the_bytes(resnet50):
    # The solver reads the gradient, and reads and writes the weight and its momentum. In half precision it
    # widens the gradient first. The third step is planned, but not yet a graph.
    weights = sum(map(math.prod, resnet50["weights"]))
    in_float, in_half = (resnet50[precision][1]["bytes"] + 5 * 4 * weights for precision in ("float", "half"))
    assert in_half + (2 + 4) * weights <= 0.6 * in_float
