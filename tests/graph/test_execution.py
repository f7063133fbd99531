"""What forward and backward keep, their order, and calls that run at once."""

import gc

import numpy as np
import pytest

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
from shortcuts import (
    arr,
    leaf,
    same,
    trace,
    train,
    value,
    var,
)


def chain():
    x = leaf([0.5])
    kept = F.sin(F.exp(x)).apply(persistent=True)
    return x, kept, F.exp(kept) * 2


KEPT = np.sin(np.exp(0.5))
CHAIN, CHAIN_SLOPE = 2 * np.exp(KEPT), 2 * np.exp(KEPT) * np.cos(np.exp(0.5)) * np.exp(0.5)


def test_plain_forward_and_backward_keep_every_intermediate():
    h = leaf([1]) * 2
    train(F.relu(h + 1) * 3)
    same(h.d, [2])
    same(h.g, [3])


@pytest.mark.parametrize("flag", ["clear_buffer", "clear_no_need_grad"])
def test_forward_keeps_leaves_persistent_variables_and_the_root(flag):
    x, kept, y = chain()
    for _ in range(2):
        same(value(y, **{flag: True}), [CHAIN])
        same(kept.d, [KEPT])
        same(x.d, [0.5])


def test_the_usual_training_step():
    x, kept, y = chain()
    for _ in range(2):
        x.grad.zero()
        y.forward(clear_no_need_grad=True)
        y.backward(clear_buffer=True)
        same(y.d, [CHAIN])
        same(x.g, [CHAIN_SLOPE])
        same(kept.d, [KEPT])
        same(kept.g, [CHAIN])


def test_clear_buffer_keeps_a_variable_with_a_consumer_elsewhere():
    prediction = leaf([1]) * 2
    loss, error = prediction + 1, prediction + 2
    (loss * 7 * 7).forward(clear_buffer=True)
    assert error.parent.inputs == [prediction]
    same(prediction.d, [2])


def test_forward_all_runs_shared_work_once_and_keeps_its_arguments():
    x = leaf([1])
    h = F.exp(x * 0)
    a, b = h + 1, h * 3
    names = trace(lambda **k: nn.forward_all([a, b, h, x], clear_buffer=True, **k))
    assert names.count("Exp") == 1 and not h.persistent
    same(np.r_[h.d, a.d, b.d], [1, 2, 3])


def test_forward_is_depth_first_and_backward_is_by_rank():
    x = leaf([1])
    right = F.cos(x)
    y = F.exp(F.sin(x)) + right
    assert trace(y.forward) == ["Sin", "Exp", "Cos", "Add2"]
    backward = trace(y.backward)
    assert backward[:2] == ["Add2", "Exp"] and sorted(backward[2:]) == ["Cos", "Sin"]
    visited = []
    y.visit(lambda f: visited.append(f.name))
    assert visited == ["Sin", "Exp", "Cos", "Add2"]
    assert y.visit_check(lambda f: f.name == "Cos") and not y.visit_check(lambda f: f.name == "Tan")


def test_assign_takes_effect_in_execution_order():
    w = var([1])
    late, update, early = w * 100, F.assign(w, w + 1), w * 10
    step = F.sink(early, update, late)
    same(w.d, [1])
    step.forward(clear_buffer=True)
    same(np.r_[early.d, update.d, late.d, w.d], [10, 2, 200, 2])
    step.forward(clear_buffer=True)
    same(w.d, [3])


def test_assign_sends_its_gradient_to_the_destination():
    target, source = leaf([1]), leaf([2])
    train(F.assign(target, source))
    same(np.r_[target.g, source.g], [1, 0])


def test_sink_gradients():
    x = leaf([1])
    a, b = x * 2, x * 3
    ones = F.sink(a, b)
    ones.forward()
    ones.backward(5)
    same(x.g, [5])
    given = F.sink(a, b, one_input_grad=False)
    given.forward()
    x.grad.zero()
    a.g, b.g = 10, 100
    given.backward()
    same(x.g, [320])


def test_batch_normalization_running_statistics():
    x = var([[1], [3]])
    y = PF.batch_normalization(x)
    stats = nn.get_parameters(grad_only=False)
    assert list(nn.get_parameters()) == ["bn/beta", "bn/gamma"]
    same(stats["bn/mean"].d, [[0]])
    train(y)
    same(np.r_[stats["bn/mean"].d, stats["bn/var"].d], [[0.2], [1.1]])
    y.forward()
    same(stats["bn/mean"].d, [[0.38]])
    PF.batch_normalization(x, batch_stat=False).forward()
    same(stats["bn/mean"].d, [[0.38]])


def test_shape_errors_are_raised_while_building():
    with pytest.raises(RuntimeError, match="takes 3 features"):
        F.affine(var([[1, 2]]), var([[1], [2], [3]]))
    with pytest.raises(RuntimeError, match="does not fit the 2 elements"):
        F.reshape(var([1, 2]), (3,))


def test_auto_forward_computes_at_once_and_still_records():
    x = leaf([1])
    with nn.auto_forward():
        assert nn.get_auto_forward()
        y = F.exp(x * 2) * 1
        with nn.auto_forward(False):
            assert not nn.get_auto_forward()
    assert not nn.get_auto_forward()
    same(y.d, [np.exp(2)])
    y.backward()
    same(x.g, [2 * np.exp(2)])
    x.d = 0
    same(value(y), [1])


def test_an_unlinked_variable_keeps_a_dynamic_result_alive():
    with nn.auto_forward():
        cut = (leaf([1]) * 2).get_unlinked_variable(need_grad=False)
        gc.collect()
        same((var([7]) * 7 + cut).d, [51])


def test_one_ndarray_input_makes_the_call_imperative():
    for result, want in [
        (F.relu(arr([-1, 2])), [0, 2]),
        (leaf([1, 1]) + arr([1, 2]), [2, 3]),
        (F.clip_by_value(arr([1, 5]), 2, 3), [2, 3]),
        (F.sum(arr([1, 2]) ** 2), 5),
        (F.clip_by_value(arr([-3, 3]), -arr([1, 1]), arr([2, 2])), [-1, 2]),
        (PF.affine(arr([[1, 2]]), 1, w_init=np.ones((2, 1))), [[3]]),
    ]:
        assert isinstance(result, nn.NdArray)
        same(result.data, want)
    assert all(isinstance(part, nn.NdArray) for part in F.split(arr([1, 2])))
    with nn.auto_forward():
        assert isinstance(F.constant(1, (1,)), nn.Variable)


def test_outputs_keyword():
    target = arr([0, 0])
    F.add_scalar(arr([1, 2]), 1, outputs=[target])
    same(target.data, [2, 3])
    state = var([[1, 2]])
    step = F.identity(F.reshape(state, (2,), inplace=False) * 2, outputs=[state.data]).apply(persistent=True)
    y = step + 0
    same(state.d, [[1, 2]])
    y.forward(clear_buffer=True)
    y.forward(clear_buffer=True)
    same(state.d, [[4, 8]])
