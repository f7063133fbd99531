"""When arrays move between the host and a device, and what a bad index does there."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.solvers as S
from gpu_runs import context, is_emulated, no_fallback, on_cpu
from nbla._core import gpu_holding, gpu_memory_use
from nbla.devices import cuda
from shortcuts import arr, count, ints, leaf, noise, same, solver_for, value, var


def test_results_stay_on_the_device_until_they_are_viewed():
    x = arr([1, 2])
    y = x * 2
    assert (gpu_holding(x), gpu_holding(y)) == (None, "cuda:0")
    same(y.get_data("r"), [2, 4])
    assert gpu_holding(y) == "cuda:0"
    y += 1
    assert gpu_holding(y) == "cuda:0"
    y.data[0] = 7
    assert gpu_holding(y) is None
    same((y * 2).data, [14, 10])


def test_a_view_stays_live_while_the_device_trains():
    w = leaf([1, 2])
    view, solver = w.d, solver_for(S.Sgd(0.25), w=w)
    loss = F.sum(w * w)
    for _ in range(2):
        solver.zero_grad()
        loss.forward()
        loss.backward()
        solver.update()
        view += 1
    same(view, [1.75, 2])
    del view
    solver.update()
    assert gpu_holding(w.data) == "cuda:0"


def test_cast_moves_an_array_and_data_ptr_refuses():
    x = arr([1.5, 2])
    assert x.cast(np.float16, context()) is None
    assert (gpu_holding(x), x.dtype) == ("cuda:0", np.float16)
    with pytest.raises(NotImplementedError, match="no addresses on a GPU"):
        x.data_ptr(np.float32, context())


def test_a_part_of_an_array_is_written_on_the_device():
    whole = arr(count(4, 2)) * 1
    whole.narrow(0, 1, 2).copy_from(arr(np.ones((2, 2))) * 9)
    whole.narrow(0, 3, 1).fill(5)
    assert gpu_holding(whole) == "cuda:0"
    same(whole.data, [count(4, 2)[0], [9, 9], [9, 9], [5, 5]])


@pytest.mark.parametrize("mode", ["off", "always"])
def test_one_graph_can_span_the_cpu_and_several_devices(mode):
    nn.set_plan_mode(mode)
    x = h = leaf([1, 2])
    for place in (context(), nn.Context(), context(device_id=cuda.get_devices()[-1]), context()):
        with nn.context_scope(place):
            h = h * x
    h.forward()
    h.backward()
    same(h.d, [1, 32])
    same(x.g, [5, 80])


BAD_INDICES = {
    "embed: indices must be from 0 to 2, got 3": lambda w: F.embed(ints([0, 3]), w),
    "softmax_cross_entropy: target must hold class numbers below 2, got 1000000": lambda w: (
        F.softmax_cross_entropy(w, ints([[0], [10**6], [1]]))
    ),
    "gather_nd: index -4 is out of range for axis 0, which has size 3": lambda w: F.gather_nd(
        w, ints([[-4]])
    ),
}


@pytest.mark.parametrize("mode", ["off", "always"])
@pytest.mark.parametrize("message", BAD_INDICES)
def test_a_bad_index_is_reported_once_at_the_next_synchronisation(message, mode):
    nn.set_plan_mode(mode)
    w = leaf(count(3, 2))
    y = BAD_INDICES[message](w)
    y.forward()
    y.backward()
    with pytest.raises(RuntimeError, match=message):
        cuda.synchronize()
    assert np.isfinite(w.g).all() and np.isfinite(y.d).all()
    y.forward()
    with pytest.raises(RuntimeError, match=message):
        float(y.d.sum())


def test_a_misaligned_slice_is_convolved():
    def result():
        images = var(noise(3, 1, 5, 5)) * 2
        return value(F.convolution(images[1:], var(noise(2, 1, 3, 3))))

    with on_cpu():
        expected = result()
    with no_fallback():
        same(result(), expected, atol=1e-5)


def test_half_stores_float16_and_adds_up_in_float32():
    with nn.context_scope(context(type_config="half")):
        ones = F.constant(1, (1, 4096))
        y = F.affine(ones, F.transpose(ones, (1, 0))) + F.sum(ones)
    assert value(y).dtype == np.float16 and y.d == 8192  # sums in float16 would stop at 2048 each


def test_the_memory_budget_holds_on_the_device():
    def held_between_the_passes(budget):
        nn.set_memory_budget(budget)
        w = leaf(noise(32, 32) / 6)
        h = var(noise(512, 32))
        for _ in range(24):
            h = F.tanh(F.affine(h, w))
        loss = F.mean(h)
        before = gpu_memory_use(context())["live"]
        loss.forward(clear_no_need_grad=True)
        held = gpu_memory_use(context())["live"] - before
        loss.backward(clear_buffer=True)
        return held, w.g.copy()

    nn.set_plan_mode("always")
    try:
        (free, expected), (limited, gradient) = map(held_between_the_passes, (None, 800_000))
    finally:
        nn.set_memory_budget(None)
    assert limited < 800_000 + 70_000 < free / 1.5  # The inputs come on top of the budget.
    same(gradient, expected)


def test_a_chain_is_one_kernel_on_the_device():
    x = var(noise(64, 64))
    (step,) = nn.explain(F.sum(F.tanh(x * 2 + 1) * x, 1), timed=False).steps
    assert step.ops == ("MulScalar", "AddScalar", "Tanh", "Mul2", "SumOver")


def test_memory_goes_back_when_the_cache_is_cleared():
    before = gpu_memory_use(context())["live"]
    (arr(np.ones(1 << 20)) * 2).get_data("r")
    cuda.clear_memory_cache()
    use = gpu_memory_use(context())
    assert use["live"] == before and (use["cached"] == 0 or not is_emulated())


def test_threads_share_a_device():
    def total(k):
        return float(F.sum(F.affine(arr(np.ones((64, 300))), arr(np.full((300, 64), k)))).data)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(total, range(12))) == [64 * 64 * 300 * k for k in range(12)]
