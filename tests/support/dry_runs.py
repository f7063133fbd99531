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


def plan_in_half(name):
    """The plan's steps, and the shapes of the weights."""
    work, layers = WORKLOADS[name], NnablaLayers(True)
    with nn.context_scope(cuda.context(type_config="half")):
        loss = work.model(layers, nn.Variable(work.shape), nn.Variable((work.shape[0], 1)))
    return nn.explain(loss, timed=False).steps, [weight.shape for weight in layers.weights]
