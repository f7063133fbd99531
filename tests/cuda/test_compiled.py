"""Chains that are compiled while a program runs."""

import os

import numpy as np

from emulator import PROGRAM, assert_raises, emulated, log_of
from own_process import run_python

# Each chain has many formulas, since the emulated NVRTC is slow.
CHAINS = """
import sys, numpy as np, nnabla as nn, nnabla.functions as F, nnabla.parametric_functions as PF
from nnabla.ext_utils import get_extension_context
nn.set_plan_mode("always")
rng, results = np.random.RandomState(0), []

def formulas(x, y):
    h = F.where(F.greater(x, y), F.gelu(x), F.elu(x * y)) + F.atan2(x, y) * F.softplus(y)
    h = h - F.sin(x) / F.cosh(y)
    return F.erf(h) * F.pow2(F.abs(x) + 0.5, y) + F.maximum2(F.round(x), F.log_sigmoid(y))

def normalized(x, y):
    return F.relu(PF.batch_normalization(x * y, axes=[2]))

CASES = [("float", formulas, (7, 9), (9,)), ("half", normalized, (9, 70, 24), (24,))]
for type_config, function, *shapes in CASES:
    leaves = [nn.Variable.from_numpy_array(rng.randn(*shape), need_grad=True) for shape in shapes]
    with nn.context_scope(get_extension_context("cudnn", type_config=type_config)):
        y = function(*leaves)
    for leaf in leaves:
        leaf.grad.zero()
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    results += [y.d, *(leaf.g for leaf in leaves)]
np.savez(sys.argv[1], *results)
"""


def test_compiling_a_chain_changes_no_bit(tmp_path):
    for mode in ("never", "always"):
        assert "does without" not in log_of(run_python("-c", CHAINS, tmp_path / mode, NBLA_CUDA_COMPILE=mode))
    with np.load(tmp_path / "never.npz") as interpreted, np.load(tmp_path / "always.npz") as compiled:
        for name, expected in interpreted.items():
            assert np.isfinite(expected).all() and expected.any()
            np.testing.assert_array_equal(compiled[name], expected)


def test_a_chain_is_compiled_once_it_is_used_enough_and_then_kept_on_disk():
    program = """
from emulator import counting
with counting() as first:
    F.tanh(x)
with counting() as later:
    assert all(F.tanh(x).data[0, 0] == np.float32(0.7615942) for _ in range(300))
assert first["chain_interpreter.cu"] == 1 and later["cudaLaunchKernel"] > 0
print("compiled", later["nvrtcCompileProgram"])
"""

    def compilations():
        return log_of(emulated(PROGRAM + program, NBLA_CUDA_COMPILE="")).split("compiled ")[1].strip()

    assert (compilations(), compilations()) == ("1", "0")
    latest = max(os.scandir(os.environ["NBLA_CUDA_CACHE"]), key=lambda file: file.stat().st_mtime_ns)
    os.truncate(latest, latest.stat().st_size - 1)
    assert compilations() == "1"


def test_an_unknown_mode_is_an_error():
    assert_raises(emulated(NBLA_CUDA_COMPILE="yes"), "must be auto, always or never, got 'yes'")
