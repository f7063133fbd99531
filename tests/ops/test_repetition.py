import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op, constant

CASES = {
    "tile": Case(F.tile, np.tile, [(2, 3, 4)], reps=(3, 2)),
    "tile-new-axes": Case(F.tile, np.tile, [(3,)], reps=(2, 1, 2)),
    "tile-zero": Rejects(F.tile, [(3,)], RuntimeError, "tile: reps", reps=0),
    "tile-huge": Rejects(F.tile, [(3, 3)], RuntimeError, "tile: ", reps=(2**62, 2**62)),
    "flip": Case(F.flip, lambda x, axes: np.flip(x, axes), [(2, 3, 19)], axes=(0, -1)),
    "flip-default": Case(F.flip, lambda x: x[:, ::-1], [(2, 3)]),
    "flip-bad-axis": Rejects(F.flip, [(3,)], RuntimeError, "flip: axes", axes=(1,)),
    "broadcast_to": Case(
        F.broadcast_to,
        lambda x, y, axis: np.broadcast_to(y[:, None], x.shape),
        [constant((2, 3, 4)), (3,)],
        axis=1,
    ),
    "broadcast_to-mismatch": Rejects(F.broadcast_to, [(2, 3), (2,)], RuntimeError, "broadcast_to: the shape"),
    "meshgrid": Case(F.meshgrid, np.meshgrid, [(2,), (3,), (4,)]),
    "meshgrid-ij": Case(
        F.meshgrid, lambda *x, ij_indexing: np.meshgrid(*x, indexing="ij"), [(2,), (3,)], ij_indexing=True
    ),
    "meshgrid-matrix": Rejects(F.meshgrid, [(2,), (3, 1)], RuntimeError, r"meshgrid: .*x\[1\]"),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
