"""Under auto-forward, a value goes as soon as neither the program nor a backward pass can want it."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core


def image(need_grad=False):
    return nn.Variable.from_numpy_array(np.full((256, 256), 0.5, np.float32), need_grad=need_grad)


def test_a_sampling_loop_does_not_grow():
    x = image()
    before = _core.memory_use()["live"]
    with nn.auto_forward():
        for _ in range(50):
            x = F.cos(x) * 1
    assert _core.memory_use()["live"] - before < 3 * 4 * x.size
    np.testing.assert_allclose(x.d, 0.7390851, rtol=1e-5)


def test_only_what_backward_reads_is_kept():
    x = image(need_grad=True)
    with nn.auto_forward():
        y = F.sin(x * 2) + 1
    [sine] = y.parent.inputs
    assert sine.data.clear_called and not sine.parent.inputs[0].data.clear_called
    x.grad.zero()
    y.backward()
    np.testing.assert_allclose(x.g, 2 * np.cos(1), rtol=1e-6)


@pytest.mark.parametrize(
    "hold",
    [
        lambda h: h.get_unlinked_variable().data,
        lambda h: h.data,
        lambda h: h.reshape((-1,)).data,
        lambda h: h.parent.outputs[0],
        lambda h: h.apply(persistent=True).parent,
    ],
)
def test_a_value_that_can_still_be_reached_stays(hold):
    with nn.auto_forward():
        h = image() * 2
        y = h + 1
        held = hold(h)
    del h
    assert held is not None and (y.parent.inputs[0].d == 1).all()
