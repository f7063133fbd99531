"""A graph of plain numbers, through any chain of formats, is right at another batch size or refuses it."""

import numpy as np
import onnxruntime
import pytest

import nbla as nn
import nbla.onnx
from model_files import contents
from nbla import cli, deploy
from nbla.utils.nnp_graph import NnpLoader
from nbla.utils.save import save
from shortcuts import value
from sized_programs import LARGEST_SIZE, Program

# Each chain goes on from an earlier one.
CHAINS = [
    "nnp",
    "nnp.nbla",
    "nnp.onnx",
    "nnp.onnx.nbla",
    "onnx",
    "onnx.nbla",
    "onnx.nnp",
    "onnx.nnp.nbla",
    "onnx.nnp.onnx",
]


def write(path, x, y):
    source = path.with_suffix("")
    if source.suffix:
        words = ["compile", source, "-o", path] if path.suffix == ".nbla" else ["convert", source, path]
        assert cli.main(list(map(str, words))) == 0
    elif path.suffix == ".nnp":
        save(str(path), contents(y, x=x), include_params=True)
    else:
        nbla.onnx.export(str(path), {"x": x}, {"y": y})


def run_nnp(path, x):
    with nn.parameter_scope("", {}):
        loader = NnpLoader(str(path))
        try:
            network = loader.get_network(loader.get_network_names()[0], batch_size=len(x))
        except (RuntimeError, ValueError):
            return None
    if network.inputs["x"].shape != x.shape:
        return None
    network.inputs["x"].d = x
    return value(network.outputs["y"])


def run_onnx(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    size = session.get_inputs()[0].shape[0]
    return session.run(None, {"x": x})[0] if isinstance(size, str) or size == len(x) else None


def run_compiled(path, x):
    try:
        return deploy.load(path)(x)
    except ValueError:
        return None


# Each gives None if the file refuses the size.
RUNNERS = {".nnp": run_nnp, ".onnx": run_onnx, ".nbla": run_compiled}


@pytest.mark.filterwarnings("ignore:.*batch size")
@pytest.mark.parametrize("seed", range(12))
def test_no_chain_gives_a_wrong_answer(seed, tmp_path):
    program = Program(seed)
    for built_at in program.built_at:
        samples = {
            size: program.sample(size) for size in {built_at, 1, 3, LARGEST_SIZE if built_at == 1 else 6}
        }
        x = nn.Variable(program.shape(built_at))
        y = program(x)
        for chain in CHAINS:
            path = tmp_path / f"at{built_at}.{chain}"
            write(path, x, y)
            for size, (data, expected) in samples.items():
                found = RUNNERS[path.suffix](path, data)
                # An ONNX model with a free batch does not tell at which size it was built.
                if found is not None or (size == built_at and "onnx.nnp" not in chain):
                    program.check(np.asarray(found), expected, f"{path.name} at {size}")
