"""Every test starts with an empty registry and default settings, and leaves none of its own behind."""

import os
from collections import OrderedDict

import pytest

import nbla as nn
from native_programs import Installed
from nbla import _core

# Narrowest first.
ISAS = [isa for isa in ("baseline", "avx2", "avx512") if isa in _core.supported_isas()]


@pytest.fixture(autouse=True)
def clean_state():
    nn.seed(313)
    with nn.parameter_scope("", OrderedDict()), nn.context_scope(nn.Context()), nn.auto_forward(False):
        yield
    nn.set_plan_mode(os.environ.get("NBLA_PLAN") or "auto")
    _core.select_isa(os.environ.get("NBLA_ISA") or ISAS[-1])


@pytest.fixture(params=ISAS)
def backend(request):
    """Runs a test once on each instruction set that this processor has."""
    _core.select_isa(request.param)
    return request.param


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("site-packages"))
