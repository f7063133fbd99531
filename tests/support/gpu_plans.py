"""Plans on the device in each precision, beside the CPU's interpreter in float32."""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from gpu_runs import context, is_emulated, on_cpu
from nbla.graph.explain import Explanation
from shortcuts import noise, var

Build = Callable[[], nn.Variable]

TOLERANCES = {"float32": 1e-4, "half": 1e-2, "bfloat16": 5e-2}  # of the largest value
RUNS = 6  # the last of which replay a graph


def results(build: Build, training: bool, runs: int) -> tuple[nn.Variable, list[np.ndarray]]:
    """The graph, and its result followed by all its parameters' gradients."""
    nn.seed(1)
    with nn.parameter_scope("", OrderedDict()):
        y = build()
        parameters = list(nn.get_parameters().values())
    if not training:
        for _ in range(runs):
            y.forward(clear_buffer=True)
        return y, [y.d.astype(np.float32)]
    root = F.mul2(y, var(noise(*y.shape, seed=7)))
    for _ in range(runs):
        root.forward(clear_no_need_grad=True)
        for parameter in parameters:
            parameter.grad.zero()
        root.backward(clear_buffer=True)
    gradients = np.concatenate([parameter.g.ravel() for parameter in parameters])
    return root, [root.d.astype(np.float32), gradients.astype(np.float32)]


def checked_plan(build: Build, precision: str, training: bool = False) -> Explanation:
    """The device's plan, once its results have been compared."""
    nn.set_plan_mode("off")
    with on_cpu():
        expected = results(build, training, 1)[1]
    nn.set_plan_mode("always")
    nn.set_precision("bfloat16" if precision == "bfloat16" else "float32")
    try:
        with nn.context_scope(context(type_config="half" if precision == "half" else "float")):
            root, found = results(build, training, RUNS)
        plan = nn.explain(root, timed=False)
    finally:
        nn.set_precision("float32")
    for got, wanted in zip(found, expected, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)]).max()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=TOLERANCES[precision] * largest)
    return plan


def checked_steps(build: Build, precision: str, training: bool = False) -> list[str]:
    return [" + ".join(step.ops) for step in checked_plan(build, precision, training).steps]


def assert_fused(step: str, steps: list[str]) -> None:
    """Real libraries may have no engine for it, or fail the self-check."""
    if step not in steps and not is_emulated():
        pytest.skip(f"this GPU has no kernel for {step}")
    assert step in steps
