"""Every function of the schema is exported, documented and tested, and has the gradient rule it needs."""

import functools
import re
import runpy
from collections import defaultdict
from pathlib import Path

import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, _draw, _listed, _variable
from nbla._core import OpType

OPS = {op.function_name: op for op in OpType.all() if not op.internal}
# The backward pass of vat_noise stores what reaches it, and passes nothing on.
DIFFERENTIABLE = [name for name, op in OPS.items() if op.differentiable and name != "vat_noise"]
TEST_FILES = [path for path in Path(__file__).parent.glob("test_*.py") if path != Path(__file__)]


def build(case):
    """The outputs of a row's graph, and the inputs that the row differentiates."""
    values, wrt = _draw(case.inputs)
    inputs = [_variable(value, need_grad=i in wrt and case.order > 0) for i, value in enumerate(values)]
    return _listed(case.function(*inputs)), [x for x in inputs if x is not None and x.need_grad]


@functools.cache
def rows():
    """For each op, the rows whose graphs hold it, each with whether a gradient passes through the op."""
    found = defaultdict(list)
    for path in TEST_FILES:
        tables = [table for table in runpy.run_path(str(path)).values() if isinstance(table, dict)]
        for case in (row for table in tables for row in table.values() if isinstance(row, Case)):
            nodes = []
            for output in build(case)[0]:
                output.visit(nodes.append)
            for node in nodes:
                found[node.name].append((case, node.need_grad))
            nn.clear_parameters()
    return found


@pytest.mark.parametrize("name", OPS)
def test_is_exported_and_documented(name):
    assert callable(getattr(nn.function, OPS[name].name))
    assert (getattr(F, name).__doc__ or "").strip()


@pytest.mark.parametrize("name", OPS)
def test_has_a_row(name):
    if not rows()[OPS[name].name]:
        # No reference gives the values of a random function, so it has tests of its own.
        assert "seed" in OPS[name].argument_names, f"no Case uses {name}"
        assert any(re.search(rf"\bF\.{name}\b", path.read_text()) for path in TEST_FILES)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_has_a_gradient_rule(name):
    cases = [case for case, has_gradient in rows()[OPS[name].name] if has_gradient]
    assert cases, f"no Case checks the gradient of {name}"
    outputs, inputs = build(cases[0])
    gradients = nn.grad(outputs, inputs)  # raises where an op, or one that its rule uses, has no rule
    assert [second.shape for second in nn.grad(gradients, inputs)] == [x.shape for x in inputs]
