"""The benchmarks' training steps at their full size, on an emulated device that only counts its kernels."""

import os
import sys
from pathlib import Path

import nbla as nn
from emulator import counting
from nbla.devices import cuda

sys.path.append(str(Path(__file__).parents[2] / "benchmarks/speed"))

import engines
from layers import NnablaLayers
from workloads import WORKLOADS

TRAINED = [name for name, work in WORKLOADS.items() if work.mode != "infer"]


def begin():
    os.environ["NBLA_CUDA_CHECK_ALL"] = "1"
    cuda.synchronize(0)  # The self-check needs real results.
    os.environ["NBLA_EMULATOR_DRY"] = "1"


def events_of_steps(name, engine, steps):
    """Of each step after the first."""
    run = engines.Run(WORKLOADS[name], engine)
    found = []
    for _ in range(steps):
        with counting() as events:
            run.step()
        found.append(events)
    return found


def plan_in_16_bits(name, precision):
    """The plan's steps, and the shapes of the weights."""
    work, layers = WORKLOADS[name], NnablaLayers(True)
    nn.set_precision("bfloat16" if precision == "bfloat16" else "float32")
    with nn.context_scope(cuda.context(type_config="half" if precision == "half" else "float")):
        loss = work.model(layers, nn.Variable(work.shape), nn.Variable((work.shape[0], 1)))
    return nn.explain(loss, timed=False).steps, [weight.shape for weight in layers.weights]
