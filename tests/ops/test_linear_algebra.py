import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op

RNG = np.random.RandomState(0)
SINGULAR = np.array([[[1.0, 2, 3], [2, 4, 6], [0, 1, 5]], [[0, 1, 0], [0, 0, 1], [0, 0, 0]], np.ones((3, 3))])


def regular(*batch, n):
    """Well conditioned, but in need of pivoting."""
    return (np.eye(n) + RNG.standard_normal((*batch, n, n)) / (3 * np.sqrt(n)))[..., RNG.permutation(n), :]


def definite(*batch, n):
    root = regular(*batch, n=n)
    return root @ root.swapaxes(-1, -2)


def log_determinant(x):
    return np.linalg.slogdet(x)[1]


def cholesky(x, upper=False):
    lower = np.linalg.cholesky((x + x.swapaxes(-1, -2)) / 2)
    return lower.swapaxes(-1, -2) if upper else lower


def einsum(equation, *shapes):
    return Case(F.einsum, lambda *x, equation: np.einsum(equation, *x), shapes, equation=equation)


def bad_einsum(equation, pattern, *shapes):
    return Rejects(F.einsum, shapes, RuntimeError, f"einsum: .*{pattern}", equation=equation)


CASES = {
    "batch_inv": Case(F.batch_inv, np.linalg.inv, [regular(3, n=4)]),
    "batch_inv-large": Case(F.batch_inv, np.linalg.inv, [regular(2, 1, n=19)]),
    "batch_inv-empty": Case(F.batch_inv, np.linalg.inv, [(0, 3, 3)]),
    "batch_inv-not-square": Rejects(F.batch_inv, [(2, 3, 4)], RuntimeError, r"batch_inv: .* got \(2, 3, 4\)"),
    "batch_det": Case(F.batch_det, np.linalg.det, [regular(3, n=5)]),
    "batch_det-singular": Case(F.batch_det, np.linalg.det, [SINGULAR], order=1),
    "batch_det-no-rows": Case(F.batch_det, np.linalg.det, [(2, 0, 0)]),
    "batch_det-vector": Rejects(F.batch_det, [(3,)], RuntimeError, r"batch_det: .* got \(3,\)"),
    "batch_logdet": Case(F.batch_logdet, log_determinant, [regular(3, n=6)]),
    "batch_logdet-huge": Case(F.batch_logdet, log_determinant, [1e30 * regular(1, n=20)], order=0),
    "batch_logdet-tiny": Case(F.batch_logdet, log_determinant, [1e-30 * regular(1, n=20)], order=0),
    "batch_cholesky": Case(F.batch_cholesky, cholesky, [definite(2, n=11)]),
    "batch_cholesky-upper": Case(F.batch_cholesky, cholesky, [definite(3, n=3)], upper=True),
    "batch_cholesky-indefinite": Rejects(
        F.batch_cholesky,
        [np.array([np.eye(2), [[1, 2], [2, 1]]])],
        RuntimeError,
        r"definite.* matrix 1 is not",
    ),
    "einsum-product": einsum("bij, bjk -> bik", (2, 3, 4), (2, 4, 5)),
    "einsum-attention": einsum("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4)),
    "einsum-implicit": einsum("jb,Aj", (3, 4), (2, 3)),
    "einsum-outer": einsum("i,j->ji", (3,), (4,)),
    "einsum-row-products": einsum("ij,ij->i", (3, 4), (3, 4)),
    "einsum-trace": einsum("ii", (4, 4)),
    "einsum-diagonals": einsum("ijiji->ji", (2, 3, 2, 3, 2)),
    "einsum-broadcast": einsum("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
    "einsum-summed-axis-of-one": einsum("ij,jk->ik", (2, 1), (3, 4)),
    "einsum-three": einsum("ab,cd,bc->ad", (2, 3), (4, 5), (3, 4)),
    "einsum-shared-by-three": einsum("ia,ib,ic->abc", (3, 2), (3, 4), (3, 2)),
    "einsum-scalar": einsum(",i->i", (), (3,)),
    "einsum-empty": einsum("ij,jk", (2, 0), (0, 3)),
    "einsum-operand-count": bad_einsum("i,i", "2 operands, got 1", (3,)),
    "einsum-rank": bad_einsum("ijk", r"'ijk' do not fit x\[0\]", (3, 3)),
    "einsum-sizes": bad_einsum("ij,jk", r"x\[1\] \(4, 2\).* size 3", (2, 3), (4, 2)),
    "einsum-oblong-diagonal": bad_einsum("ii", "size 3", (3, 1)),
    "einsum-digit": bad_einsum("i1", "must be letters", (3, 3)),
    "einsum-two-ellipses": bad_einsum("...i...", "at most one", (3, 3)),
    "einsum-unknown-result": bad_einsum("ij->k", "got 'k'", (3, 3)),
    "einsum-repeated-result": bad_einsum("ij->ii", "got 'ii'", (3, 3)),
    "dot-vectors": Case(F.dot, np.dot, [(5,), (5,)]),
    "dot-matrix-vector": Case(F.dot, np.dot, [(2, 3, 5), (5,)]),
    "dot-stacks": Case(F.dot, np.dot, [(2, 3, 5), (4, 5, 2)]),
    "dot-scalar": Case(F.dot, np.dot, [(), (3, 2)]),
    "dot-sizes": Rejects(F.dot, [(2, 3), (4, 2)], RuntimeError, r"dot: .*\(2, 3\).*\(4, 2\)"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)


@pytest.mark.parametrize("seed", range(60))
def test_random_equations(seed):
    rng = np.random.RandomState(seed)
    sizes = {letter: rng.randint(1, 5) for letter in "abcde"}
    terms = ["".join(rng.choice(list(sizes), rng.randint(4))) for _ in range(rng.randint(1, 5))]
    used = sorted(set("".join(terms)))
    equation = ",".join(terms) + "->" + "".join(rng.permutation(used)[: rng.randint(4)])
    arrays = [np.asarray(rng.randint(-3, 4, [sizes[c] for c in term]), np.float32) for term in terms]
    result = F.einsum(*map(nn.NdArray.from_numpy_array, arrays), equation=equation)
    np.testing.assert_array_equal(result.data, np.einsum(equation, *arrays), equation, strict=True)


def test_dot_of_numpy_arrays_and_numbers():
    values, out = np.array([[1, 2], [3, 4]]), np.zeros((2, 2))
    assert F.dot(values, values).tolist() == [[7, 10], [15, 22]] and F.dot(2, 3) == F.dot([1, 2], [2, 2]) == 6
    assert F.dot(values, 2, out=out) is None and out.tolist() == [[2, 4], [6, 8]]
    array = nn.NdArray.from_numpy_array(values)
    assert F.dot(array, 2).data.tolist() == F.dot(np.float32(2), array).data.tolist() == out.tolist()
    with pytest.raises(TypeError, match="dot: b must be a Variable or an NdArray, got ndarray"):
        F.dot(array, values)


def test_dot_fills_out():
    values = np.arange(4.0).reshape(2, 2)
    x, variable, array = nn.Variable.from_numpy_array(values), nn.Variable((2, 2)), nn.NdArray((2, 2))
    F.dot(x, x, out=variable)
    variable.forward()
    F.dot(x.data, x.data, out=array)
    np.testing.assert_array_equal([variable.d, array.data], [values @ values] * 2)
    with pytest.raises(ValueError, match=r"dot: out must have .*\(2, 2\), got \(3,\)"):
        F.dot(x, x, out=nn.Variable((3,)))
