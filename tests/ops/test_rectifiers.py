import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op

BOX = (3, 4, 19)


def prelu(x, slope, base_axis=1):
    return np.where(x < 0, x * slope.reshape(-1, *[1] * (x.ndim - 1 - base_axis % x.ndim)), x)


def crelu(x, axis=1):
    return np.maximum(np.concatenate([x, -x], axis), 0)


def celu(x, alpha=1.0, axis=1):
    both = np.concatenate([x, -x], axis)
    return np.where(both < 0, alpha * np.expm1(both), both)


CASES = {
    "prelu-shared": Case(F.prelu, prelu, [BOX, ()]),
    "prelu-channels": Case(F.prelu, prelu, [BOX, (4,)]),
    "prelu-channels-last": Case(F.prelu, prelu, [BOX, (19,)], base_axis=-1),
    "prelu-slopes": Rejects(F.prelu, [BOX, (3,)], RuntimeError, r"prelu: x1 .*\(4,\).* got \(3,\)"),
    "crelu": Case(F.crelu, crelu, [BOX]),
    "crelu-bad-axis": Rejects(F.crelu, [(4,)], RuntimeError, r"crelu: axis"),
    "celu": Case(F.celu, celu, [BOX], alpha=0.5, axis=-1),
    "celu-bad-axis": Rejects(F.celu, [BOX], RuntimeError, r"celu: axis.*3", axis=3),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
