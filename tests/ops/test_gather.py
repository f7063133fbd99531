import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, integers

REPEATS = np.array([[0, 2, 0, -1, 0]])


def gather_batched(x, indices, axis, batch_dims):
    return np.stack([np.take(a, i, axis - 1) for a, i in zip(x, indices, strict=True)])


def scatter_nd(data, indices, shape=None, out=None, add=False):
    y = np.zeros(shape) if out is None else out
    np.add.at(y, tuple(indices), data) if add else y.__setitem__(tuple(indices), data)
    return y


def scatter_add(x0, indices, x1, axis):
    source = list(np.indices(indices.shape))
    np.add.at(x0, (*source[:axis], indices, *source[axis + 1 :]), x1[tuple(source)])
    return x0


def onto_copy(data, indices, out, add):
    return F.scatter_nd(data, indices, out=F.identity(out), add=add)


def onto(data, indices, out, add):
    return scatter_nd(data, indices, out=out, add=add)


CASES = {
    "embed": Case(F.embed, lambda i, w: w[i], [integers((3, 4), 5), (5, 2, 3)]),
    "embed-threads": Case(F.embed, lambda i, w: w[i], [integers((700,), 90), (90, 67)]),
    "embed-empty": Case(F.embed, lambda i, w: w[i], [integers((0,), 5), (5, 3)]),
    "embed-too-large": Rejects(F.embed, [np.array([5]), (5, 3)], RuntimeError, "embed: .*0 to 4, got 5"),
    "embed-negative": Rejects(F.embed, [np.array([-1]), (5, 3)], RuntimeError, "embed: .*got -1"),
    "embed-nan": Rejects(F.embed, [np.array([np.nan]), (5, 3)], RuntimeError, "embed: indices"),
    "embed-scalar-table": Rejects(F.embed, [np.array([0]), ()], RuntimeError, "embed: w must"),
    "gather": Case(F.gather, np.take, [(3, 5, 2), integers((2, 4), 5)], axis=-2),
    "gather-last-axis": Case(F.gather, np.take, [(3, 5), integers((7,), 5)], axis=1),
    "gather-batched": Case(F.gather, gather_batched, [(2, 3, 5), integers((2, 4), 5)], axis=2, batch_dims=1),
    "gather-bad-batch": Rejects(
        F.gather, [(2, 5), integers((3, 4), 5)], RuntimeError, "must agree", axis=1, batch_dims=1
    ),
    "gather-batch-past-axis": Rejects(
        F.gather, [(2, 5), integers((2,), 2)], RuntimeError, "batch_dims", batch_dims=1
    ),
    "gather_nd": Case(F.gather_nd, lambda x, i: x[tuple(i)], [(3, 4, 2), integers((2, 5, 2), 3, -3)]),
    "gather_nd-out-of-range": Rejects(
        F.gather_nd, [(3, 4), np.array([[0], [-5]])], RuntimeError, "index -5 .* axis 1"
    ),
    "gather_nd-too-many-axes": Rejects(F.gather_nd, [(3,), integers((2, 1), 3)], RuntimeError, "at most 1"),
    "scatter_nd-last-wins": Case(F.scatter_nd, scatter_nd, [(5, 9), REPEATS], shape=(4, 9)),
    "scatter_nd-add": Case(F.scatter_nd, scatter_nd, [(5, 2), REPEATS], shape=(4, 2), add=True),
    "scatter_nd-out": Case(onto_copy, onto, [(5, 2), REPEATS, (4, 2)], add=False),
    "scatter_nd-out-add": Case(onto_copy, onto, [(5, 2), REPEATS, (4, 2)], add=True),
    "scatter_nd-bad-data": Rejects(F.scatter_nd, [(4, 2), REPEATS], RuntimeError, "data is", shape=(4, 2)),
    "scatter_nd-no-shape": Rejects(F.scatter_nd, [(5,), REPEATS], TypeError, "shape or out"),
    "scatter_add": Case(F.scatter_add, scatter_add, [(4, 67), integers((300, 67), 4), (300, 67)], axis=0),
    "scatter_add-part": Case(
        F.scatter_add, scatter_add, [(3, 4, 5), integers((2, 6, 3), 4), (4, 7, 3)], axis=1
    ),
    "scatter_add-small-x1": Rejects(
        F.scatter_add, [(4,), integers((3,), 4), (2,)], RuntimeError, "within x1"
    ),
    "one_hot": Case(
        F.one_hot, lambda x, shape: np.eye(5)[x[..., 0]], [integers((2, 3, 1), 5, -5)], shape=(5,)
    ),
    "one_hot-out-of-range": Case(
        F.one_hot,
        lambda x, shape: np.array([[[0, 0], [1, 0]], [[0, 0], [0, 0]]]),
        [np.array([[1, 0], [0, 2]])],
        shape=(2, 2),
    ),
    "one_hot-no-index-axis": Rejects(F.one_hot, [integers((4,), 3)], RuntimeError, "one_hot: x", shape=(3,)),
}


def test_scatter_nd_writes_into_out():
    out = nn.Variable.from_numpy_array(np.float32([1, 2, 3]))
    F.scatter_nd(nn.Variable.from_numpy_array([9.0]), [[1]], out=out).forward()
    assert out.d.tolist() == [1, 9, 3]


def test_many_terms_for_one_row_add_up_accurately():
    terms = nn.NdArray.from_numpy_array(np.full(10**6, 0.1, np.float32))
    total = F.scatter_nd(terms, np.zeros((1, terms.size), np.int32), shape=(2,), add=True)
    np.testing.assert_allclose(total.data, [1e5, 0], rtol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
