import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant

BOX = (3, 4, 5)
UNUSUAL = np.tile([3, np.nan, -np.inf, 0.0, -0.0, np.inf, -np.nan, 3, -2], (2, 30))


def ranking(x, descending):
    """Stable in both directions, with NaN above every number."""
    nan = np.isnan(x)
    numbers = np.where(nan, 0, x)
    return np.lexsort((-numbers, ~nan) if descending else (numbers, nan))


def sort(x, axis=-1, reverse=False, with_index=False, only_index=False):
    index = np.moveaxis(ranking(np.moveaxis(x, axis, -1), reverse), -1, axis)
    values = np.take_along_axis(x, index, axis)
    return index if only_index else (values, index) if with_index else values


def top_k(x, k, abs=False, reduce=True, base_axis=1, largest=True, with_index=False):
    rows = x.reshape(*x.shape[:base_axis], -1)
    index = ranking(np.abs(rows) if abs else rows, largest)[..., :k]
    values = np.take_along_axis(rows, index, -1)
    if reduce:
        return (values, index) if with_index else values
    sparse = np.zeros_like(rows)
    np.put_along_axis(sparse, index, values, -1)
    return sparse.reshape(x.shape)


CASES = {
    "sort": Case(F.sort, sort, [BOX]),
    "sort-axis": Case(F.sort, sort, [BOX], axis=0, reverse=True, with_index=True),
    "sort-long": Case(F.sort, sort, [(2, 700)], with_index=True, order=0),
    "sort-unusual": Case(F.sort, sort, [UNUSUAL], only_index=True),
    "sort-unusual-reversed": Case(F.sort, sort, [constant(UNUSUAL)], reverse=True, with_index=True),
    "sort-unusual-short": Case(F.sort, sort, [UNUSUAL[:, :9]], reverse=True, only_index=True),
    "sort-empty": Case(F.sort, np.sort, [(2, 0)]),
    "sort-bad-axis": Rejects(F.sort, [BOX], RuntimeError, r"sort: axis.*3", axis=3),
    "top_k_data": Case(F.top_k_data, top_k, [BOX], k=3, with_index=True),
    "top_k_data-few": Case(F.top_k_data, top_k, [(2, 300)], k=4, abs=True),
    "top_k_data-smallest": Case(F.top_k_data, top_k, [BOX], k=2, base_axis=0, largest=False),
    "top_k_data-in-place": Case(F.top_k_data, top_k, [BOX], k=2, reduce=False, base_axis=-1),
    "top_k_data-unusual": Case(F.top_k_data, top_k, [constant(UNUSUAL)], k=5, with_index=True),
    "top_k_data-unusual-smallest": Case(
        F.top_k_data, top_k, [constant(UNUSUAL)], k=5, largest=False, with_index=True
    ),
    "top_k_data-k-too-large": Rejects(F.top_k_data, [BOX], RuntimeError, r"k must be .* 20, .* got 21", k=21),
    "top_k_data-k-zero": Rejects(F.top_k_data, [BOX], RuntimeError, r"top_k_data: k must .* got 0", k=0),
    "top_k_data-index-needs-reduce": Rejects(
        F.top_k_data, [BOX], RuntimeError, r"with_index needs reduce", k=1, reduce=False, with_index=True
    ),
    "top_k_grad": Case(
        F.top_k_grad,
        lambda x, **_: x,
        [BOX],
        k=3,
        abs=True,
        order=1,
        gradient=lambda dy, x, **arguments: top_k(dy, reduce=False, **arguments),
    ),
    "top_k_grad-negative-k": Rejects(F.top_k_grad, [BOX], RuntimeError, r"top_k_grad: k .* got -1", k=-1),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


@pytest.mark.parametrize("seed", range(30))
def test_top_k_is_the_start_of_a_stable_sort(seed):
    rng = np.random.RandomState(seed)
    size, largest = int(np.exp(rng.uniform(0, 8))), bool(seed % 2)
    values = np.round(rng.standard_normal((3, size)) * rng.choice([2, 1000])).astype(np.float32)
    values[1] = np.sort(values[1])
    values[2, rng.rand(size) < rng.rand()] = np.nan
    k = int(np.exp(rng.uniform(0, np.log(size))))
    _, index = F.top_k_data(nn.NdArray.from_numpy_array(values), k, largest=largest, with_index=True)
    np.testing.assert_array_equal(index.data, ranking(values, largest)[:, :k])
