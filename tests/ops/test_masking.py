import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, integers
from nbla.ext_utils import get_extension_context

MASK = np.array([[1, 0, 2], [0, 0, -1]])


def bool_scatter(rows, mask, output=None):
    y = np.zeros(mask.shape + rows.shape[1:]) if output is None else output
    y[mask != 0] = rows
    return y


CASES = {
    "where": Case(F.where, np.where, [integers((3, 19), 2), (3, 19), (3, 19)]),
    "where-leading-axes": Case(
        F.where, lambda c, a, b: np.where(c[..., None], a, b), [MASK, (2, 3, 3), (2, 3, 3)]
    ),
    "where-trailing-axes": Rejects(F.where, [(3,), (2, 3), (2, 3)], RuntimeError, "where: condition"),
    "where-two-shapes": Rejects(F.where, [(2,), (2, 3), (2, 1)], RuntimeError, "where: x_true"),
    "clip_by_value": Case(F.clip_by_value, lambda x, min, max: x.clip(min, max), [(67,)], min=-0.5, max=0.7),
    "clip_by_value-arrays": Case(F.clip_by_value, np.clip, [(3, 19), (3, 1), (3, 19)]),
    "clip_by_value-none": Rejects(F.clip_by_value, [(3,)], TypeError, "min must be", min=None, max=1),
    "bool_fill": Case(F.bool_fill, lambda x, m, value: np.where(m, value, x), [(4, 2, 3), MASK], value=-2.5),
    "bool_fill-larger-mask": Rejects(F.bool_fill, [(3,), MASK], RuntimeError, "bool_fill: mask"),
    "bool_gather": Case(F.bool_gather, lambda x, m: x[m != 0], [(2, 3, 4), MASK]),
    "bool_gather-nothing": Case(F.bool_gather, lambda x, m: x[m != 0], [(2, 3, 4), 0 * MASK]),
    "bool_gather-mismatch": Rejects(F.bool_gather, [(3, 2), MASK], RuntimeError, "bool_gather: mask"),
    "bool_scatter": Case(F.bool_scatter, bool_scatter, [(3, 4), MASK]),
    "bool_scatter-output": Case(
        lambda x, m, y: F.bool_scatter(x, m, F.identity(y)), bool_scatter, [(3, 4), MASK, (2, 3, 4)]
    ),
    "bool_scatter-too-few": Rejects(F.bool_scatter, [(2, 4), MASK], RuntimeError, "selects 3 .* only 2"),
    "bool_scatter-no-rows": Rejects(F.bool_scatter, [(0, 4), MASK], RuntimeError, "selects 3 .* only 0"),
    "nonzero": Case(F.nonzero, lambda x: np.array(x.nonzero()), [integers((3, 4, 5), 2)]),
}


def test_bool_gather_follows_a_half_context():
    x = nn.Variable.from_numpy_array(np.float32([1, 0]))
    with nn.context_scope(get_extension_context("cpu", type_config="half")), nn.auto_forward():
        assert F.bool_gather(x, x).d.dtype == np.float16


def test_a_static_graph_follows_a_mask_that_changes():
    x = nn.Variable((4,), need_grad=True)
    total = F.sum(F.bool_gather(x, F.greater_scalar(x, 0)) ** 2)
    for values in ([1, -1, 2, -2], [1, 2, 3, -4], [-1, -1, -1, -1]):
        x.d, x.g = np.float32(values), 0
        total.forward()
        total.backward()
        assert total.d == np.sum(np.maximum(values, 0) ** 2)
        assert x.g.tolist() == (2 * np.maximum(values, 0)).tolist()


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
