"""Files that nnabla 1.39 wrote, with what it computed from them. NBLA_CONFORMANCE names their suite."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from native_utils import native_infer, needs_utils
from nbla.cli import main
from nbla.utils.save import save
from shortcuts import same

SUITE = Path(os.environ.get("NBLA_CONFORMANCE", "")).resolve()
pytestmark = [
    needs_utils,
    pytest.mark.skipif("NBLA_CONFORMANCE" not in os.environ, reason="NBLA_CONFORMANCE is not set"),
]


@pytest.fixture
def corpus(monkeypatch):
    monkeypatch.syspath_prepend(SUITE)
    return importlib.import_module("corpus")


def test_lenet_reads_a_five(installed, classify_image):
    printed = installed.run(classify_image, SUITE / "files/lenet_010000.nnp", SUITE / "files/5.pgm")
    assert printed.splitlines()[-1] == "Prediction: 5"


def test_every_model_gives_its_recorded_outputs(use_nnp, corpus):
    checked = set()
    for case in (case for name in corpus.names("files") for case in corpus.cases("files", name)):
        options = case["options"]
        if options["reader"] == "nnp_loader":
            expected = {
                key: near for key, near in case["expect"]["files"].items() if isinstance(near, corpus.Near)
            }
            model, batch_size = SUITE / "files" / options["file"], case["arguments"].get("batch_size")
            outputs = use_nnp.network(model, options["network"], batch_size, case["inputs"], expected)
            assert expected and not list(corpus.differences(outputs, expected)), options
            checked.add(model)
    assert checked >= set(SUITE.glob("files/*.nnp"))


@pytest.mark.parametrize("name", sorted(path.stem for path in SUITE.glob("cases/functions/*.npz")))
def test_a_function_is_read_as_python_reads_it(corpus, name, pytestconfig):
    """Its cases are saved as one network, in which their inputs are constants."""
    checks, x = importlib.import_module("check_functions"), nn.Variable((1,))
    results = [-x, x * 2]
    wrong = (pytestconfig.rootpath / ".ci/wrong-cases").read_text().splitlines()
    for index, case in enumerate(corpus.cases("functions", name)):
        # The shapes of the others depend on values, which a network does not have while it is built.
        if "static" in checks.modes("functions", case) and f"functions {name} #{index}" not in wrong:
            inputs = {key: checks.variable(values) for key, values in checks.arrays(case).items()}
            results += checks.call(getattr(F, name), case, inputs)
    outputs = {f"y{index}": y for index, y in enumerate(results)}
    network = {"name": "net", "batch_size": 1, "names": {"x": x}, "outputs": outputs}
    executor = {"name": "run", "network": "net", "data": ["x"], "output": list(outputs)}
    save("m.nnp", {"networks": [network], "executors": [executor]}, variable_batch_size=False)
    ours = native_infer("m.nnp", [1], outputs=len(outputs))
    assert main(["infer", "-c", "m.nnp", "-o", "python", "in0.bin"]) == 0
    for index, values in enumerate(ours):
        same(values, np.fromfile(f"python_{index}.bin", np.float32))
