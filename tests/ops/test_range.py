import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op, constant

CASES = {
    "arange": Case(F.arange, np.arange, [], start=7, stop=-3, step=-0.3),
    "arange-empty": Case(F.arange, np.arange, [], start=1, stop=0, step=1),
    "arange-zero-step": Rejects(F.arange, [], RuntimeError, "arange: .*step", start=0, stop=1, step=0),
    "arange-nan": Rejects(F.arange, [], RuntimeError, "arange: .*finite", start=0, stop=np.nan),
    "arange-huge": Rejects(F.arange, [], RuntimeError, "arange: .*too many", start=0, stop=1e30),
    "linspace": Case(F.linspace, np.linspace, [], start=-1, stop=2, num=8),
    "linspace-one": Case(F.linspace, np.linspace, [], start=-1, stop=2, num=1),
    "linspace-negative": Rejects(F.linspace, [], RuntimeError, "linspace: num", start=0, stop=1, num=-1),
    "shape": Case(F.shape, lambda x: np.array(x.shape), [constant((2, 3, 4))]),
    "shape-clamped": Case(
        F.shape, lambda x, start, end: np.array([2, 3]), [constant((2, 3, 4))], start=-9, end=-1
    ),
}


def test_arange_is_not_misled_by_rounding():
    for step in (0.1, 0.7, 1 / 3):
        assert [F.arange(0, n * step, step).size for n in range(200)] == list(range(200))
    assert F.arange(0, 2**24 + 2).size == 2**24 + 2


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
