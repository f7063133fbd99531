"""Values go as soon as nothing can want them, and the cache of freed memory is bounded."""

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


def test_sizes_that_take_turns_settle_in_the_cache_and_changing_ones_stay_bounded():
    def use(rows, count):
        return [nn.NdArray.from_numpy_array(np.zeros((rows, 1024), np.float32)) for _ in range(count)]

    _core.clear_memory_cache()
    for _ in range(6):
        use(1024, 16)
        use(256, 64)
    assert _core.memory_use()["cached"] >= 2 * 64 << 20
    for rows in range(100, 3000, 37):
        use(rows, 4)
    memory = _core.memory_use()
    assert memory["live"] + memory["cached"] <= 2 * memory["peak"] + (4 << 20)
