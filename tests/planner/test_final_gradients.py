"""A backward pass announces each watched gradient once: when it is final, and no later than it must."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nbla as nn
import nbla.functions as F
from nbla.distributed import overlap


@pytest.fixture
def watch(monkeypatch):
    """Runs a backward pass, and gives the index of each announcement with the gradients as they were then."""

    def backward(loss, gradients, clear_buffer):
        seen = []

        def note(index):
            seen.append((index, [None if g.zeroing else g.get_data("r").copy() for g in gradients]))

        monkeypatch.setattr(overlap, "reducing", contextmanager(lambda _: (yield gradients, note)))
        loss.backward(clear_buffer=clear_buffer, communicator_callbacks=[None])
        return seen

    return backward


def weights(rng, count):
    return [nn.Variable.from_numpy_array(rng.randn(8, 8).astype(np.float32), True) for _ in range(count)]


@pytest.mark.parametrize("mode", ["off", "always"])
@pytest.mark.parametrize("clear", [False, True])
def test_later_layers_are_announced_before_earlier_ones_are_computed(watch, mode, clear):
    nn.set_plan_mode(mode)
    h, *layers = weights(np.random.RandomState(0), 5)
    for weight in layers:
        h = F.tanh(F.affine(h, weight))
        weight.grad.zero()
    loss = F.sum(h)
    loss.forward(clear_no_need_grad=clear)
    seen = watch(loss, [weight.grad for weight in layers], clear)
    assert [index for index, _ in seen] == [3, 2, 1, 0]
    assert all(value is None for index, values in seen for value in values[:index])


@pytest.mark.parametrize("mode", ["off", "always"])
@pytest.mark.parametrize("seed", range(40))
def test_what_is_announced_is_final(watch, mode, seed):
    """Weights are used several times or not at all, through twins and views, and their gradients add up."""
    nn.set_plan_mode(mode)
    rng = np.random.RandomState(seed)
    leaves = weights(rng, 5)
    values = [*leaves, leaves[0].get_unlinked_variable(), F.reshape(F.reshape(leaves[1], (64,)), (8, 8))]
    steps = [F.affine, F.add2, F.mul2, lambda a, b: F.tanh(a) - F.transpose(b, (1, 0))]
    h = values[-1]
    for _ in range(8):
        h = steps[rng.randint(len(steps))](h, values[rng.randint(len(values))])
        values.append(h)
    loss, gradients, clear = F.sum(h), [leaf.grad for leaf in leaves], bool(seed % 2)

    def run(backward):
        views = []
        for leaf, start in zip(leaves, np.random.RandomState(seed).randint(3, size=5), strict=True):
            leaf.grad.zero() if start == 0 else leaf.grad.fill(1)
            views += [leaf.g] if start == 2 else []
        loss.forward(clear_no_need_grad=clear)
        return backward(), [None if g.zeroing else g.get_data("r").copy() for g in gradients]

    _, expected = run(lambda: loss.backward(clear_buffer=clear))
    seen, final = run(lambda: watch(loss, gradients, clear))
    assert sorted(index for index, _ in seen) == list(range(5))
    for index, then in seen:
        assert_array_equal(then[index], expected[index])
        assert_array_equal(final[index], expected[index])
