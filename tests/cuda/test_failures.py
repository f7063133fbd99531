"""What a program gets when a call to CUDA or one of its libraries fails, or gives a wrong result."""

import pytest

from emulator import PROGRAM, assert_raises, emulated, log_of

# It raises unless its results are right, and they come from a plan that runs often enough to be recorded.
TRAINING = """
from emulator import counting
nn.set_plan_mode("always")
rng = np.random.RandomState(0)
values = [rng.randn(*shape) for shape in ((2, 4, 5, 6), (4, 2, 3, 2), (4,), (48, 8), (8,))]

def results(context, steps):
    with nn.context_scope(context):
        x, *weights = leaves = [nn.Variable.from_numpy_array(value, need_grad=True) for value in values]
        h = F.convolution(x * 0.1, *weights[:2], dilation=(1, 2), group=2)
        loss = F.sum(F.tanh(F.affine(h, *weights[2:]) * 0.1))
    for _ in range(steps):
        loss.forward(clear_no_need_grad=True)
        for leaf in leaves:
            leaf.grad.zero()
        loss.backward(clear_buffer=True)
    return np.concatenate([leaf.g.ravel() for leaf in leaves])

def train(type_config="float", tolerance=1e-5):
    with counting() as events:
        found = results(get_extension_context("cudnn", type_config=type_config), 8)
    np.testing.assert_allclose(found, results(nn.Context(), 1), atol=tolerance)
    return events
"""


def log_of_training(failures="", check="train()", **variables):
    """The calls begin to fail after the self-check."""
    program = f"{PROGRAM}{TRAINING}os.environ['NBLA_EMULATOR_FAIL'] = {failures!r}\n{check}"
    return log_of(emulated(program, **variables))


@pytest.mark.parametrize(
    "failures",
    [
        "cudnnConvolutionForward:3000:1,cudnnConvolutionBackwardData:5000:1,cudnnConvolutionBackwardFilter:2000:1",
        "cudnnGetConvolutionForwardWorkspaceSize:3000:1,cudnnGetConvolutionBackwardDataWorkspaceSize:4000:1",
        "cudnnGetConvolutionForwardAlgorithm_v7:4000,cudnnGetConvolutionBackwardFilterAlgorithm_v7:3000",
        "cublasLtMatmulAlgoGetHeuristic:15",
        "cublasLtMatmul:15",
    ],
)
def test_a_refusal_leads_to_the_next_algorithm(failures):
    assert "CPU" not in log_of_training(failures)


@pytest.mark.parametrize("call", ["cudnnConvolutionForward", "cudnnGetConvolutionForwardWorkspaceSize"])
def test_a_convolution_runs_on_the_cpu_when_every_algorithm_is_refused(call):
    log = log_of_training(f"{call}:3000", "train(); train('half', 1e-2)")
    assert log.count("has no kernel") == 1 and "ConvForward has no kernel" in log


WRONG_RESULTS = {
    "reversed_filter": "cuDNN's convolution in float32",
    "filter_format": "cuDNN's data gradient in float32",
    "dilation": "cuDNN's convolution in half precision",
    "filter_gradient": "cuDNN's weight gradient in float32",
    "float16": "cuBLAS's products in float16 storage",
    "bias": "cuBLASLt",
    "graph": "CUDA graphs",
}


@pytest.mark.parametrize("fault", WRONG_RESULTS)
def test_a_wrong_result_in_the_self_check_disables_that_kind_of_call(fault):
    check = "assert train()['kernels']; train('half', 1e-2)"
    log = log_of_training(check=check, NBLA_EMULATOR_FAULT=fault)
    assert f"cuda:0 does without {WRONG_RESULTS[fault]}" in log
    assert ("ConvForward has no kernel" in log) == (fault in ("reversed_filter", "filter_format", "dilation"))


@pytest.mark.parametrize("fault", ["tf32", "beta", "leading_dimension", "batch_stride"])
def test_a_gpu_whose_matrix_products_are_wrong_is_refused(fault):
    assert_raises(emulated(NBLA_EMULATOR_FAULT=fault), "cuda:0 failed its self-check.*matrix product")


@pytest.mark.parametrize(
    "call", ["cudaStreamBeginCapture", "cudaStreamEndCapture", "cudaGraphInstantiate", "cudaGraphLaunch"]
)
def test_kernels_are_launched_one_by_one_when_a_graph_fails(call):
    log = log_of_training(f"{call}:900", "assert train()['kernels_in_graphs'] == 0")
    assert log.count("does without CUDA graphs") == 1


@pytest.mark.parametrize("failures", ["nvrtcCompileProgram:6", "nvrtcVersion:11"])
def test_chains_are_interpreted_when_nvrtc_fails(failures, tmp_path):
    settings = {
        "NBLA_EMULATOR_FAIL": failures,
        "NBLA_CUDA_COMPILE": "always",
        "NBLA_CUDA_CACHE": str(tmp_path),
    }
    assert log_of_training(**settings).count("does without compiled chains") == 1


@pytest.mark.parametrize(
    "settings",
    [{"NBLA_EMULATOR_FAIL": "cudaFuncGetAttributes:209"}, {"NBLA_EMULATOR_FAULT": "compiled_kernel"}],
)
def test_chains_are_interpreted_when_compiled_code_is_refused_or_wrong(settings):
    assert log_of_training(NBLA_CUDA_COMPILE="always", **settings).count("does without compiled chains") == 1


@pytest.mark.parametrize("failures", ["", "cudaHostAlloc:2"], ids=["pinned", "unpinned"])
def test_the_hosts_memory_may_change_as_soon_as_it_is_uploaded(failures):
    program = """
source = np.zeros(5 << 20, np.float32)  # more than both of the pinned buffers hold
array, results = nn.utils.dlpack.from_dlpack(source), []
for number in (1, 2):
    source[:] = np.arange(source.size) * number
    results.append(F.identity(array) + 0)
source[:] = -1
assert all((result.data == np.arange(source.size) * n).all() for result, n in zip(results, (1, 2)))
"""
    log_of(emulated(f"import nnabla.utils.dlpack{PROGRAM}{program}", NBLA_EMULATOR_FAIL=failures))


def test_the_callers_current_device_stays():
    program = """
import ctypes, emulator
def current():
    number = ctypes.c_int()
    emulator.runtime().cudaGetDevice(ctypes.byref(number))
    return number.value

assert current() == 0
for callers in (1, 0):
    emulator.runtime().cudaSetDevice(callers)
    with nn.context_scope(get_extension_context("cudnn", device_id=1 - callers)):
        assert F.affine(x, x).data.sum() == 8
    assert current() == callers
"""
    log_of(emulated(PROGRAM + program, device="1"))


REMEDIES = {
    "launch:222": "driver cannot compile if nvcc was newer than it: update the driver",
    "launch:209": "not built for this GPU: install it again with CUDAARCHS=native",
    "cudnnCreate:1008": "a part of cuDNN is missing, or of another version.* --force-reinstall",
}


@pytest.mark.parametrize("failures", REMEDIES)
def test_a_wrong_installation_is_named_with_its_remedy(failures):
    assert_raises(emulated(NBLA_EMULATOR_FAIL=failures), REMEDIES[failures])
