"""A pass may overwrite an array that it has read. The gradient is that of the values as they were read."""

from functools import partial

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from shortcuts import same, var


def by_binding(state, following):
    state.data = following.data
    state.data.zero()
    return []


CARRIERS = {
    "data": by_binding,
    "outputs": lambda state, following: [F.identity(following, outputs=[state.data])],
    "assign": lambda state, following: [F.assign(state, following)],
}


@pytest.mark.parametrize("mode", ["off", "always"])
@pytest.mark.parametrize("clear", [False, True])
@pytest.mark.parametrize("carrier", CARRIERS)
def test_the_gradient_reads_the_state_from_before_the_pass(carrier, clear, mode, request):
    request.addfinalizer(partial(nn.set_plan_mode, nn.get_plan_mode()))
    nn.set_plan_mode(mode)
    state, w = var(np.zeros(2)), nn.Variable.from_numpy_array(np.float32([0.5, 0.25]), need_grad=True)
    following = (state * w + 1) * w + 1
    loss, writers = F.sum(following * following), CARRIERS[carrier](state, following)
    before = np.zeros(2)
    for _ in range(4):
        w.grad.zero()
        nn.forward_all([loss, *writers], clear_no_need_grad=clear)
        loss.backward(clear_buffer=clear)
        after = (before * w.d + 1) * w.d + 1
        same(w.g, 2 * after * (2 * before * w.d + 1))
        same(state.d, after)
        before = after
