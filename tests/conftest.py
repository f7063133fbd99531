"""Every test starts with an empty registry and default settings, and leaves none of its own behind."""

import os
from collections import OrderedDict

import pytest

import gpu_runs
import nbla as nn
from native_programs import Installed
from nbla import _core
from systems import NO_COMPILER, skip_on_windows

# Narrowest first.
ISAS = [isa for isa in ("baseline", "avx2", "avx512") if isa in _core.supported_isas()]


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="run on a GPU, or else on the emulated device")


def pytest_configure(config):
    if config.getoption("--cuda"):
        config.pluginmanager.register(gpu_runs.Plugin())


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "cuda" and not config.getoption("--cuda") else None


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize(
            "backend", ISAS[-1:] if metafunc.config.getoption("--cuda") else ISAS, indirect=True
        )


@pytest.fixture(autouse=True)
def clean_state(pytestconfig):
    context = gpu_runs.context() if pytestconfig.getoption("--cuda") else nn.Context()
    nn.seed(313)
    with nn.parameter_scope("", OrderedDict()), nn.context_scope(context), nn.auto_forward(False):
        yield
    _core.synchronize_gpu(None)
    nn.set_plan_mode(os.environ.get("NBLA_PLAN") or "auto")
    _core.select_isa(os.environ.get("NBLA_ISA") or ISAS[-1])


@pytest.fixture
def backend(request):
    """Runs a test once on each instruction set that this processor has, or with --cuda just once."""
    _core.select_isa(request.param)
    return request.param


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    skip_on_windows(NO_COMPILER)
    return Installed(tmp_path_factory.mktemp("site-packages"))
