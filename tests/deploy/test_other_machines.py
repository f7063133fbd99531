"""Programs that are compiled here with another platform's runner, and run under Wine or QEMU.

`make check-windows` and `make check-aarch64` name the runner and the emulator.
"""

import os
import subprocess

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from deployed_models import builder
from model_files import attention, classifier, recurrent
from nbla import cli, deploy

RUNNER, LAUNCHER = os.environ.get("NBLA_TEST_RUNNER"), os.environ.get("NBLA_TEST_LAUNCHER")
pytestmark = pytest.mark.skipif(not RUNNER, reason="make check-windows and check-aarch64 run it on Linux")


def perceptron(x):
    return PF.affine(F.gelu(PF.affine(x, 256, name="a")), 128, name="b")


# The network, the shape of a sample, the precision, and the error as a share of the largest output.
MODELS = {
    "classifier": (classifier, (32, 16, 16), "float32", 1e-5),
    "attention": (attention, (3, 4), "float32", 1e-5),
    "recurrent": (recurrent, (3, 4), "float32", 1e-5),
    "bfloat16": (perceptron, (128,), "bfloat16", 1e-2),
    "int8": (perceptron, (128,), "int8", 3e-2),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_outputs_of_the_graph(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network, shape, precision, error = MODELS[name]
    build = builder(network, (None, *shape))
    deploy.save("model.nbla", build, precision=precision)
    assert cli.main(["compile", "model.nbla", "-o", "program", "--runner", RUNNER]) == 0
    (program,) = tmp_path.glob("program*")
    for size in (1, 9):
        inputs, outputs = build(size)
        (x,) = inputs.values()
        x.d = np.random.default_rng(size).standard_normal(x.shape)
        np.save("x.npy", x.d)
        nn.forward_all(list(outputs.values()))
        flags = [f"--output={i}.npy" for i in range(len(outputs))]
        subprocess.run([LAUNCHER, program, "x.npy", *flags], check=True, timeout=300)
        for i, y in enumerate(outputs.values()):
            np.testing.assert_allclose(np.load(f"{i}.npy"), y.d, rtol=0, atol=error * np.abs(y.d).max())
