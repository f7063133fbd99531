"""Files that nnabla 1.39 wrote, with what it computed from them. NBLA_CONFORMANCE names their suite."""

import importlib
import os
from pathlib import Path

import pytest

from native_utils import needs_utils

SUITE = Path(os.environ.get("NBLA_CONFORMANCE", "")).resolve()
pytestmark = [
    needs_utils,
    pytest.mark.skipif("NBLA_CONFORMANCE" not in os.environ, reason="NBLA_CONFORMANCE is not set"),
]


def test_lenet_reads_a_five(installed, classify_image):
    printed = installed.run(classify_image, SUITE / "files/lenet_010000.nnp", SUITE / "files/5.pgm")
    assert printed.splitlines()[-1] == "Prediction: 5"


def test_every_model_gives_its_recorded_outputs(use_nnp, monkeypatch):
    monkeypatch.syspath_prepend(SUITE)
    corpus = importlib.import_module("corpus")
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
