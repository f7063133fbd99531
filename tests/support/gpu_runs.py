"""Runs tests with a GPU as their context: a real one if there is one, and else the emulated device."""

import os
import tempfile
from collections import Counter
from contextlib import contextmanager

import pytest

import nbla as nn
from nbla import _core
from nbla.ext_utils import get_extension_context
from own_process import run_python


def context(**options):
    return get_extension_context("cudnn", **options)


def is_emulated():
    return os.environ.get("NBLA_CUDA_EMULATE") == "1"


def needs_exact_repeats():
    if _core.uses_gpu(nn.get_current_context()) and not is_emulated():
        pytest.skip("a GPU adds up scatters in no fixed order")


def on_cpu():
    return nn.context_scope(nn.Context())


@contextmanager
def no_fallback():
    before = _core.op_placements()
    yield
    after = _core.op_placements()
    assert not Counter(after[1]) - Counter(before[1]), "these ops fell back to the CPU"
    assert after[0] != before[0], "nothing ran on the device"


class Plugin:
    """For pytest. It says which device runs the tests, and where the ops ran."""

    def __init__(self):
        # A process loads one plugin for good, so another looks for the GPU.
        search = run_python("-c", "from nbla import _core; print(_core.gpu_count())")
        assert search.returncode == 0, search.stderr
        if int(search.stdout) == 0 and not os.environ.get("NBLA_REQUIRE_GPU"):
            os.environ["NBLA_CUDA_EMULATE"] = "1"
        if is_emulated():
            os.environ.setdefault("NBLA_CUDA_COMPILE", "never")  # Its NVRTC is slow.
        self.kernel_cache = tempfile.TemporaryDirectory()
        os.environ["NBLA_CUDA_CACHE"] = self.kernel_cache.name
        os.environ["NBLA_REQUIRE_GPU"] = "1"

    def pytest_unconfigure(self):
        self.kernel_cache.cleanup()

    def pytest_terminal_summary(self, terminalreporter):
        on_device, on_host = _core.op_placements()
        kind = "the emulated device, not on a GPU" if is_emulated() else "a real GPU"
        terminalreporter.section(f"These tests ran on {kind}")
        for line in _core.gpu_report():
            terminalreporter.line(line)
        terminalreporter.line(f"{sum(on_device.values())} ops of {len(on_device)} kinds ran on the device.")
        terminalreporter.line(f"{sum(on_host.values())} ops of {len(on_host)} kinds fell back to the CPU:")
        terminalreporter.line(", ".join(f"{name} {count}" for name, count in on_host.items()))
