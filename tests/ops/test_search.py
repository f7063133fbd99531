import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant, integers

SEQUENCES = constant(np.array([[1, 2, 2, 2, 5, 7, np.nan], [-np.inf, 0, 0, 1, 1, 3, 9]]))
VALUES = constant(np.array([[0, 2, 6, np.inf, np.nan], [-np.inf, -0.0, 1, 10, np.nan]]))
EVERYTHING = {"with_index": True, "with_inverse": True, "with_counts": True}


def searchsorted(sequences, values, right):
    return np.array(
        [s.searchsorted(v, "right" if right else "left") for s, v in zip(sequences, values, strict=True)]
    )


def unique(x, axis=None, **_):
    y, index, inverse, counts = np.unique(x, True, True, True, axis)
    return y, index, inverse.ravel(), counts


CASES = {
    "searchsorted": Case(F.searchsorted, searchsorted, [SEQUENCES, VALUES], right=False),
    "searchsorted-right": Case(F.searchsorted, searchsorted, [SEQUENCES, VALUES], right=True),
    "searchsorted-batches": Rejects(
        F.searchsorted, [(2, 3), (3, 3)], RuntimeError, "searchsorted: sorted_seq"
    ),
    "unique": Case(F.unique, unique, [integers((5, 7), 4, -4)], order=0, **EVERYTHING),
    "unique-slices": Case(F.unique, unique, [integers((2, 1, 30), 2)], flatten=False, axis=2, **EVERYTHING),
    "unique-nan-and-zeros": Case(F.unique, np.unique, [constant(np.array([np.nan, 0, -0.0, -np.nan, -1]))]),
    "unique-in-order": Case(
        F.unique, lambda x, sorted: np.array([3, 1, 2]), [np.array([3, 1, 3, 2])], sorted=False
    ),
    "unique-gradient": Case(F.unique, np.unique, [(3, 4)]),
    "unique-slices-gradient": Case(
        F.unique, lambda x, **_: np.unique(x, axis=2), [(2, 3, 4)], flatten=False, axis=2
    ),
    "unique-empty": Case(F.unique, np.unique, [constant((0, 3))]),
    "unique-bad-axis": Rejects(F.unique, [(3,)], RuntimeError, "unique: axis", flatten=False, axis=1),
}


def test_searchsorted_at_every_length():
    for n in range(20):
        sequence, values = np.arange(n), np.arange(-1, n + 1) + 0.5
        places = F.searchsorted(nn.NdArray.from_numpy_array(sequence), nn.NdArray.from_numpy_array(values))
        assert places.data.tolist() == sequence.searchsorted(values).tolist()


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
