import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op, constant

CASES = {
    **{
        f"trilu-{k}-{upper}": Case(
            F.trilu, lambda x, k, upper: (np.triu if upper else np.tril)(x, k), [(2, 4, 5)], k=k, upper=upper
        )
        for k in (-9, -1, 2, 9)
        for upper in (False, True)
    },
    "trilu-vector": Rejects(F.trilu, [(3,)], RuntimeError, "trilu: x must"),
    "eye_like": Case(F.eye_like, lambda x, k: np.eye(*x.shape, k), [constant((4, 3))], k=-1),
    "eye_like-far": Case(F.eye_like, lambda x, k: 0 * x, [constant((4, 3))], k=2**63 - 1),
    "eye_like-batch": Rejects(F.eye_like, [(2, 3, 3)], RuntimeError, "eye_like: x must be a matrix"),
    "matrix_diag": Case(F.matrix_diag, lambda x: x[..., None] * np.eye(3), [(2, 3)]),
    "matrix_diag-scalar": Rejects(F.matrix_diag, [()], RuntimeError, "matrix_diag: x must"),
    "matrix_diag_part": Case(F.matrix_diag_part, lambda x: x.diagonal(0, -2, -1), [(2, 3, 3)]),
    "matrix_diag_part-oblong": Rejects(F.matrix_diag_part, [(2, 3)], RuntimeError, "matrix_diag_part: x"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
