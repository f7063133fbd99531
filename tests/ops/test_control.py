import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from harness import Case, Rejects, check_op, constant, positive

CASES = {
    "add_n": Case(F.add_n, lambda *x: sum(x), [(3, 19)] * 11),
    "add_n-one": Case(F.add_n, lambda x: x, [(3,)]),
    "add_n-shapes": Rejects(F.add_n, [(3,), (1,)], RuntimeError, r"add_n: .*x\[1\]"),
    "mul_n": Case(F.mul_n, lambda *x: np.prod(x, 0), [(3, 19), *[positive((3, 19))] * 9]),
    "mul_n-zeros": Case(F.mul_n, lambda *x: np.prod(x, 0), [(4,), np.zeros(4), (4,)]),
    "mul_n-shapes": Rejects(F.mul_n, [(3,), (1,)], RuntimeError, r"mul_n: .*x\[1\]"),
    "unlink": Case(lambda x: x * F.unlink(x), np.square, [(5,)], gradient=lambda dy, x: dy * x, order=1),
    "assign": Case(
        F.assign,
        lambda dst, src: src,
        [(3, 4), constant((3, 4))],
        gradient=lambda dy, dst, src: dy,
        writes=[0],
    ),
    "assign-shapes": Rejects(F.assign, [(3,), (1,)], RuntimeError, "assign: src must"),
    "sink": Case(F.sink, lambda *x: None, [(2,), (3, 4)]),
}


def leaf(values):
    return nn.Variable.from_numpy_array(np.float32(values), np.zeros(len(values)), need_grad=True)


def test_assign_writes_between_its_neighbours():
    w = leaf([1, 2])
    before, after = w * 10, w * 100
    F.sink(before, F.assign(w, w + 1), after).forward()
    assert (before.d.tolist(), w.d.tolist(), after.d.tolist()) == ([10, 20], [2, 3], [200, 300])


@pytest.mark.parametrize(("one_input_grad", "expected"), [(True, [2, 2]), (False, [6, 8])])
def test_sink_starts_from_ones_or_from_the_present_gradient(one_input_grad, expected):
    x = leaf([1, 2])
    y = x * 2
    root = F.sink(y, one_input_grad=one_input_grad)
    root.forward()
    y.g = np.float32([3, 4])
    root.backward(7)
    assert x.g.tolist() == expected


@pytest.mark.parametrize(("function", "expected"), [(F.add_n, 7), (F.mul_n, 10)])
def test_inactive_inputs_are_left_out(function, expected):
    y = function(leaf([2]), leaf([3]), leaf([5]))
    y.parent.set_active_input_mask([True, False, True])
    y.forward()
    assert y.d.tolist() == [expected]


@pytest.mark.parametrize("name", CASES)
def test_op(name, backend):
    check_op(CASES[name], backend)
