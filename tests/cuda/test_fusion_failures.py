"""What a program gets when a fused call is refused, or gives a wrong result."""

from pathlib import Path

import pytest

from emulator import PROGRAM, emulated, log_of

# Each function raises unless its results are right, and gives the plan's steps.
PLANS = f"""
import sys
sys.path.append({str(Path(__file__).parent)!r})
import test_attention, test_bfloat16, test_epilogues
from gpu_plans import checked_plan, checked_steps

def attend(**options):
    return checked_steps(lambda: test_attention.attention(**options), "half", training=True)

def finish(product, *parts, precision="float32"):
    return checked_steps(lambda: test_epilogues.layer(product, *parts, spoiled=True), precision)

def fail(calls):
    os.environ["NBLA_EMULATOR_FAIL"] = calls
"""


def log_of_plans(program: str, fault: str = "") -> str:
    return log_of(emulated(PROGRAM + PLANS + program, NBLA_EMULATOR_FAULT=fault))


@pytest.mark.parametrize(
    "call",
    [
        "cudnnBackendCreateDescriptor",
        "cudnnBackendSetAttribute",
        "cudnnBackendFinalize",
        "cudnnBackendGetAttribute",
        "cudnnExecutionPlan",
        "cudnnBackendExecute",
    ],
)
def test_nothing_is_fused_when_the_graph_api_refuses(call):
    log = log_of_plans(f"""
fail("{call}:3000")
assert "Softmax" in attend() and "ConvForward" in finish("ConvForward", "Add2")
""")
    assert "CPU" not in log
    assert ("does without cuDNN's attention in float16" in log) == (call == "cudnnBackendExecute")


def test_the_next_engine_runs_when_one_does_not_compile():
    log_of_plans("fail('cudnnExecutionPlan:5000:1'); assert 'Attention' in attend()")


def test_attention_that_is_refused_as_it_runs_goes_to_the_cpu_and_later_plans_do_without():
    log = log_of_plans("""
assert "Attention" in attend()
fail("cudnnBackendExecute:5000")
attend()
assert "Softmax" in attend()
""")
    assert "Attention has no kernel" in log and "AttentionGradient has no kernel" in log


@pytest.mark.parametrize(
    ("product", "call"), [("MatMul", "cublasLtMatmul:15"), ("ConvForward", "cudnnBackendExecute:5000")]
)
def test_an_epilogue_that_is_refused_as_it_runs_is_done_in_parts(product, call):
    log = log_of_plans(f"""
from emulator import counting
cases = ((["Add2", "ReLU"], "float32"), (["GELU"], "half"), (["ReLU"], "bfloat16"))
for calls in ("", "{call}"):
    fail(calls)
    with counting() as events:
        for parts, precision in cases:
            finish("{product}", *parts, precision=precision)
    in_parts = events["cublasGemmStridedBatchedEx_64"] + events["cudnnConvolutionForward"]
    assert bool(in_parts) == bool(calls)
""")
    assert "CPU" not in log


WRONG_ATTENTION = {
    "causal": ("queries=130, keys=130, causal=True", "causal attention in float16"),
    "masked_row": ("mask=np.zeros((24, 24))", "masked attention in float16"),
    "log_sums": ("", "attention in float16"),
    "attention_gradient": ("", "attention gradient in float16"),
}


@pytest.mark.parametrize("fault", WRONG_ATTENTION)
def test_wrong_attention_disables_that_kind_alone(fault):
    options, kind = WRONG_ATTENTION[fault]
    program = f"assert 'Softmax' in attend({options}) and ('Attention' in attend()) == {bool(options)}"
    log = log_of_plans(program, fault)
    assert log.count("does without") == 1 and f"does without cuDNN's {kind}" in log


@pytest.mark.parametrize("fault", ["relu_nan", "large_relu_nan"])
def test_a_relu_that_drops_a_nan_is_not_used(fault):
    program = """
for product in ("MatMul", "ConvForward"):
    assert f"{product} + Add2" in finish(product, "Add2", "ReLU")
"""
    assert "does without" not in log_of_plans(program, fault)


def test_a_wrong_epilogue_disables_that_kind_alone():
    program = """
assert "MatMul" in finish("MatMul", "Add2") and "MatMul + ReLU" in finish("MatMul", "ReLU")
assert "ConvForward" in finish("ConvForward", "Add2")
"""
    log = log_of_plans(program, "addend")
    assert "does without cuBLASLt's product + bias + addend in float32" in log
    assert "does without cuDNN's convolution + bias + addend in float32" in log


def test_products_stay_float32_where_bfloat16_is_wrong():
    program = """
plan = checked_plan(test_bfloat16.network, "bfloat16", training=True)
assert test_bfloat16.precisions_of_products(plan) == {"float32"}
"""
    log = log_of_plans(program, "bfloat16")
    assert "cuBLAS's products in bfloat16 storage" in log and "cuDNN's convolution in bfloat16 storage" in log


def test_a_convolution_in_bfloat16_runs_on_the_cpu_when_every_algorithm_is_refused():
    program = "fail('cudnnConvolutionForward:3000'); checked_plan(test_bfloat16.network, 'bfloat16', True)"
    assert "ConvForward has no kernel" in log_of_plans(program)


def test_every_kind_can_be_checked_at_the_start():
    log = log_of(emulated(NBLA_CUDA_CHECK_ALL="1", NBLA_EMULATOR_FAULT="causal"))
    assert log.count("does without") == log.count("does without cuDNN's causal attention") == 4
