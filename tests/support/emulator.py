"""Controls of the emulated device, which tests/cuda/emulator/controls.hpp describes."""

import ctypes
import re
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import nbla
from own_process import run_python

PACKAGE = Path(nbla.__file__).parent
PROGRAM = """
import os, numpy as np, nnabla as nn, nnabla.functions as F
from nnabla.ext_utils import get_extension_context
nn.set_default_context(get_extension_context("cudnn", device_id=DEVICE))
get_extension_context("cuda")
x = nn.NdArray.from_numpy_array(np.ones((2, 2)))
print(nn.get_current_context().backend[0], F.affine(x, x).data.sum())
"""


def emulated(program=PROGRAM, device="0", **variables):
    """Runs a program in a process of its own, on the emulated device even where there is a GPU."""
    settings = {"NBLA_CUDA_EMULATE": "1", "NBLA_REQUIRE_GPU": "", "NBLA_CUDA_COMPILE": "never"} | variables
    return run_python("-c", program.replace("DEVICE", device), **settings)


def log_of(result):
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def assert_raises(result, pattern):
    assert result.returncode == 1 and re.search(pattern, result.stderr.splitlines()[-1]), result.stderr


def runtime():
    return ctypes.CDLL(str(PACKAGE / "libnbla_emulated_runtime.so"))


def _counts():
    function = runtime().nbla_emulator_counts
    function.restype = ctypes.c_char_p
    return Counter({event: int(times) for event, times in map(str.split, function().decode().splitlines())})


@contextmanager
def counting():
    """Gives a Counter, which afterwards holds the events within the block."""
    events, before = Counter(), _counts()
    yield events
    events.update(_counts() - before)
