"""Every node test of ONNX that is in scope passes, but for those whose expected values are out of reach."""

import re

import pytest

import nbla as nn
from onnx_node_cases import check, node_cases, outcome, with_nbla, with_reference

# The graph takes log(1 + 3e-8) in float32, or its like in float64, and the test wants it without rounding.
ASKS_MORE_THAN_ITS_GRAPH = re.compile(
    r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?"
)
# Where the exact result is 0, these want NumPy's rounding error, 1.9e-7, to within 1e-7.
ASKS_FOR_A_ROUNDING_ERROR = ("test_dft_inverse", "test_dft_inverse_opset19")


@pytest.mark.parametrize("name", node_cases())
def test_node(name):
    case = node_cases()[name]
    if ASKS_MORE_THAN_ITS_GRAPH.fullmatch(name):
        assert outcome(with_reference, name) == "wrong"
        case = type(case)(**{**vars(case), "atol": 1e-7})
    elif name in ASKS_FOR_A_ROUNDING_ERROR:
        case = type(case)(**{**vars(case), "atol": 1e-6})
    run = with_nbla(case.model)
    for mode in ("off", "always"):
        nn.set_plan_mode(mode)
        check(case, run)


def test_the_scope_is_not_empty():
    assert len(node_cases()) > 1900
