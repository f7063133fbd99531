"""Writes a small file of each format into a new folder. That is done once for a release, and never again.

python tests/released/write_files.py tests/released/VERSION
"""

import os
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "support"))

import nbla as nn
import nbla.onnx
from model_files import classifier, contents, parameter_values, training_contents
from nbla import cli, deploy
from nbla.utils.save import save
from shortcuts import noise, value, var


def build(batch_size):
    x = nn.Variable((batch_size, 1, 4, 4))
    return {"x": x}, {"y": classifier(x)}


def write_all():
    nn.seed(1)
    described = training_contents()
    solver = described["optimizers"][0]["solver"]
    for suffix in ("h5", "protobuf", "safetensors"):
        nn.save_parameters(f"parameters.{suffix}")
    for suffix in ("h5", "protobuf"):
        solver.save_states(f"solver.{suffix}")
    save("training.nnp", described, include_solver_state=True)
    x = var(noise(2, 1, 4, 4).astype(np.float32))
    for suffix in ("nnp", "nntxt", "protobuf"):
        save(f"model.{suffix}", contents(classifier(x), x=x), include_params=True)
    nbla.onnx.export("model.onnx", *build(2))
    deploy.save("model.nbla", build)

    Path("data.csv").write_text("x__0,x__1,y\n1,2,0\n3,4.5,1\n")
    assert cli.main(["conv_dataset", "data.csv", "cache"]) == 0
    assert cli.main(["decode_param", "-p", "parameters.h5", "-o", "text"]) == 0

    means = {f"mean/{name}": state.pstate["mean"].d for name, state in solver.get_states().items()}
    parameters = {f"parameter/{name}": values for name, values in parameter_values().items()}
    np.savez("expected.npz", x=x.d, y=value(classifier(x)), **parameters, **means)


if __name__ == "__main__":
    os.mkdir(sys.argv[1])
    os.chdir(sys.argv[1])
    write_all()
