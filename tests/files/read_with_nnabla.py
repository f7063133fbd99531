"""Run by nnabla 1.39, in a folder of files that nbla wrote: ``python read_with_nnabla.py JOBS.json``.

Each job names a reader below and its arguments. The arrays that it returns go into JOB.npz.
"""

import json
import sys

import numpy as np

import nnabla as nn
import nnabla.solvers as S
from nnabla.utils.load import load
from nnabla.utils.nnp_graph import NnpLoader


def current_parameters():
    return {name: parameter.d for name, parameter in nn.get_parameters(grad_only=False).items()}


def parameters(path):
    nn.load_parameters(path)
    return current_parameters()


def states(path):
    nn.load_parameters("parameters.h5")
    solver = S.Adam(0.0625)
    solver.set_parameters(nn.get_parameters())
    solver.load_states(path)
    for parameter in nn.get_parameters().values():
        parameter.g = 1
    solver.update()
    return current_parameters()


def network(path, x):
    built = NnpLoader(path).get_network("net", batch_size=len(x))
    built.inputs["x"].d = np.float32(x)
    built.outputs["y"].forward()
    return {"y": built.outputs["y"].d}


def graph_def(path, x):
    y = nn.graph_def.load(path)(nn.Variable.from_numpy_array(np.float32(x)))
    y.forward()
    return {"y": y.d}


def training(path):
    solver = load([path], prepare_data_iterator=False).optimizers["fit"].solver
    for parameter in solver.get_parameters().values():
        parameter.g = 1
    solver.update()
    return current_parameters()


if __name__ == "__main__":
    assert "nbla" not in sys.modules, "this must be the real nnabla"
    with open(sys.argv[1]) as file:
        jobs = json.load(file)
    for job, (reader, *arguments) in jobs.items():
        print(job, file=sys.stderr, flush=True)
        nn.clear_parameters()
        np.savez(job + ".npz", **globals()[reader](*arguments))
