import numpy as np
import pytest

import nbla.functions as F
from harness import Case, Rejects, check_op


def sliced(x, start, stop, step):
    return x[(..., *map(slice, start, stop, step))]


CASES = {
    "identity": Case(F.identity, lambda x: x, [(3, 19)]),
    "reshape": Case(F.reshape, lambda x, shape: x.reshape(shape), [(2, 3, 4)], shape=(4, -1)),
    "reshape-copy": Case(
        F.reshape, lambda x, shape, inplace: x.reshape(shape), [(1,)], shape=(), inplace=False
    ),
    "reshape-transposed": Case(
        lambda x: F.reshape(F.transpose(x, (1, 0)), (-1,)), lambda x: x.T.ravel(), [(3, 5)]
    ),
    "reshape-size": Rejects(F.reshape, [(2, 3)], RuntimeError, "reshape: .*6 elements", shape=(4, -1)),
    "reshape-two-open": Rejects(F.reshape, [(2, 3)], RuntimeError, "reshape: .*only once", shape=(-1, -1)),
    "reshape-zero-and-open": Rejects(F.reshape, [(0, 3)], RuntimeError, "reshape: .*both 0", shape=(0, -1)),
    "reshape-negative": Rejects(F.reshape, [(2, 3)], RuntimeError, "reshape: ", shape=(-2, -3)),
    "transpose": Case(F.transpose, np.transpose, [(2, 37, 19)], axes=(2, 0, -2)),
    "transpose-repeat": Rejects(F.transpose, [(2, 3)], RuntimeError, "transpose: axes", axes=(0, 0)),
    "transpose-too-few": Rejects(F.transpose, [(2, 3)], RuntimeError, "transpose: axes", axes=(0,)),
    "broadcast": Case(F.broadcast, np.broadcast_to, [(3, 1)], shape=(2, 3, 19)),
    "broadcast-mismatch": Rejects(F.broadcast, [(3, 2)], RuntimeError, "broadcast: x", shape=(3, 4)),
    "broadcast-negative": Rejects(F.broadcast, [(1,)], RuntimeError, "broadcast: ", shape=(-2,)),
    "slice": Case(F.slice, sliced, [(2, 5, 19)], start=(1, -3), stop=(99, 0), step=(2, -3)),
    "slice-defaults": Case(F.slice, sliced, [(4, 5)], start=(None, 1), stop=(None, None), step=(-1, None)),
    "slice-empty": Case(F.slice, sliced, [(4, 5)], start=(3,), stop=(1,), step=(1,)),
    "slice-zero-step": Rejects(F.slice, [(4,)], RuntimeError, "slice: step", step=(0,)),
    "slice-too-many": Rejects(F.slice, [(4,)], RuntimeError, "slice: start", start=(0, 0)),
    "concatenate": Case(F.concatenate, lambda *x: np.concatenate(x, -1), [(2, 3), (2, 0), (2, 19)]),
    "concatenate-axis": Case(
        F.concatenate, lambda *x, axis: np.concatenate(x, axis), [(2, 3), (1, 3)], axis=0
    ),
    "concatenate-sizes": Rejects(F.concatenate, [(2, 3), (3, 3)], RuntimeError, r"concatenate: .*x\[1\]"),
    "concatenate-bad-axis": Rejects(F.concatenate, [(2,), (2,)], RuntimeError, "concatenate: axis", axis=1),
    "stack": Case(F.stack, lambda *x, axis: np.stack(x, axis), [(2, 3)] * 3, axis=-2),
    "stack-shapes": Rejects(F.stack, [(2,), (3,)], RuntimeError, r"stack: .*x\[1\]"),
    "stack-bad-axis": Rejects(F.stack, [(2,), (2,)], RuntimeError, "stack: axis", axis=2),
    "split": Case(F.split, lambda x, axis: tuple(np.moveaxis(x, axis, 0)), [(2, 3, 4)], axis=1),
    "split-one-used": Case(lambda x: F.split(x)[1], lambda x: x[1], [(3, 4)]),
    "split-empty-axis": Rejects(F.split, [(0, 2)], RuntimeError, "split: axis"),
    "constant": Case(F.constant, lambda val, shape: np.full(shape, val), [], val=1.5, shape=(2, 3)),
    "constant-negative": Rejects(F.constant, [], RuntimeError, "constant: ", shape=(2, -3)),
}


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
