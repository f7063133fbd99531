"""nnabla 1.39 itself loads each kind of file that nbla writes, and gets the same numbers."""

import json
from pathlib import Path

import numpy as np

import nbla as nn
from model_files import GRAPHS, classifier, contents, input_gradient, parameter_values, training_contents
from nbla.utils.save import save
from reference import find_reference_python, run
from shortcuts import noise, value, var


def parameter_jobs():
    """Parameters, and solver states by the step that follows them."""
    described = training_contents()
    solver = described["optimizers"][0]["solver"]
    for suffix in (".h5", ".protobuf", ".nntxt", ".nnp"):
        nn.save_parameters(f"parameters{suffix}")
        yield ["parameters", f"parameters{suffix}"], parameter_values()
    resumed = []
    for suffix in (".h5", ".protobuf"):
        solver.save_states(f"states{suffix}")
        formats = {"parameter_format": suffix, "solver_state_format": suffix}
        save(f"training{suffix}.nnp", described, include_solver_state=True, **formats)
        resumed += [["states", f"states{suffix}"], ["training", f"training{suffix}.nnp"]]
    for parameter in nn.get_parameters().values():
        parameter.g = 1
    solver.update()
    for job in resumed:
        yield job, parameter_values()


def network_job(reader, path, graph, x):
    return [reader, path, x.tolist()], {"y": value(graph(var(x, need_grad=True)))}


def network_jobs():
    x = nn.Variable((2, 1, 4, 4))
    for path in ("model.nnp", "model.nntxt", "model.protobuf"):
        save(path, contents(classifier(x), x=x), include_params=True)
        yield network_job("network", path, classifier, noise(5, 1, 4, 4))
    with nn.graph_def.graph() as g:
        classifier(nn.ProtoVariable(x.shape))
    g.save("recorded.nnp")
    yield network_job("graph_def", "recorded.nnp", classifier, noise(2, 1, 4, 4))
    for name, graph in (GRAPHS | {"gradient": input_gradient}).items():
        nn.clear_parameters()
        x = nn.Variable((2, 3, 6, 6) if name == "gradient" else (2, 3, 4), need_grad=True)
        save(f"{name}.nnp", contents(graph(x), x=x))
        # 1.39 has no way to say "a multiple of the batch size".
        size = 2 if name in ("merged-batch", "attention", "gradient") else 5
        yield network_job("network", f"{name}.nnp", graph, noise(size, *x.shape[1:]))


def test_nnabla_reads_what_nbla_writes(pytestconfig):
    reference_python = find_reference_python(pytestconfig)
    cases = {"-".join(job[:2]): (job, want) for job, want in [*parameter_jobs(), *network_jobs()]}
    Path("jobs.json").write_text(json.dumps({name: job for name, (job, _) in cases.items()}))
    result = run(reference_python, "-I", Path(__file__).with_name("read_with_nnabla.py"), "jobs.json")
    assert result.returncode == 0, result.stderr[-3000:]
    for name, (_, want) in cases.items():
        with np.load(f"{name}.npz") as got:
            assert sorted(got) == sorted(want), name
            for key, values in want.items():
                assert got[key].shape == values.shape, (name, key)
                np.testing.assert_allclose(got[key], values, rtol=1e-4, atol=1e-5, err_msg=f"{name}: {key}")
