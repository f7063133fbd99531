"""When plans are made, and what happens when a run does not go as planned."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import _core
from nbla.function import PythonFunction


def classifier():
    x = nn.Variable.from_numpy_array(np.random.RandomState(0).randn(4, 6).astype(np.float32))
    labels = nn.Variable.from_numpy_array(np.array([[0], [1], [2], [1]]))
    hidden = F.tanh(PF.affine(x, 8, name="hidden"))
    return x, labels, hidden, F.mean(F.softmax_cross_entropy(PF.affine(hidden, 3, name="out"), labels))


def gradient(loss, between=lambda: None, clear_buffer=True):
    weight = nn.get_parameters()["hidden/affine/W"]
    weight.grad.zero()
    loss.forward(clear_no_need_grad=True)
    between()
    loss.backward(clear_buffer=clear_buffer)
    return weight.g.copy()


def plans_made_by(action, times):
    before = _core.plans_made()
    for _ in range(times):
        action()
    return _core.plans_made() - before


def test_a_small_graph_is_planned_once_on_its_second_run():
    nn.set_plan_mode("auto")
    x, _, _, loss = classifier()
    assert plans_made_by(lambda: gradient(loss), 1) == 0
    assert plans_made_by(lambda: gradient(loss), 1) == 1

    def with_new_arrays():
        x.data = nn.NdArray.from_numpy_array(np.ones((4, 6)))
        gradient(loss)

    assert plans_made_by(with_new_arrays, 5) == 0


def test_a_small_graph_that_is_built_a_few_times_is_not_planned():
    nn.set_plan_mode("auto")
    assert plans_made_by(lambda: gradient(classifier()[3]), 5) == 0


def test_a_large_graph_is_planned_on_its_first_run():
    nn.set_plan_mode("auto")
    assert plans_made_by((F.exp(nn.Variable((1000, 1000))) + 1).forward, 1) == 1


def test_weights_are_packed_only_for_a_graph_that_runs_again(monkeypatch):
    monkeypatch.setenv("NBLA_SPILL_DIR", "")  # The packed weights then come on top of the originals.
    nn.set_plan_mode("auto")
    x = nn.Variable.from_numpy_array(np.ones((300, 1000), np.float32))
    y = F.affine(x, nn.Variable.from_numpy_array(np.full((1000, 1000), 0.1, np.float32)))  # It needs 32 bits.
    live = [_core.memory_use()["live"]]
    for _ in range(3):
        y.forward(clear_buffer=True)
        np.testing.assert_allclose(y.d, 100, rtol=1e-5)
        live.append(_core.memory_use()["live"])
    assert list(np.diff(live) > 3_500_000) == [False, True, False]


def test_the_backward_pass_of_an_auto_forward_graph_is_not_planned_however_large():
    nn.set_plan_mode("auto")
    x = nn.Variable((1000, 1000), need_grad=True)
    with nn.auto_forward():
        assert plans_made_by(lambda: F.sum(F.exp(x)).backward(clear_buffer=True), 3) == 0


def test_mode_off_plans_nothing():
    nn.set_plan_mode("off")
    loss = classifier()[3]
    assert plans_made_by(lambda: gradient(loss), 3) == 0


@pytest.mark.parametrize("habit", ["reads a saved value", "keeps its buffers"])
def test_a_program_that_defeats_its_plan_settles_on_another(habit):
    _, _, hidden, loss = classifier()
    want = gradient(loss)

    def step():
        got = (
            gradient(loss, lambda: hidden.d)
            if habit == "reads a saved value"
            else gradient(loss, clear_buffer=False)
        )
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-7)

    assert plans_made_by(step, 4) > 0
    assert plans_made_by(step, 4) == 0


def test_a_value_read_between_the_passes_is_the_one_that_forward_saw():
    x, _, hidden, loss = classifier()
    weight, view = nn.get_parameters()["hidden/affine/W"], x.d
    want = np.tanh(x.d @ weight.d)
    loss.forward(clear_no_need_grad=True)
    view[...] = 0
    weight.d *= 2
    np.testing.assert_allclose(hidden.d, want, rtol=1e-5, atol=1e-6)


def test_a_bad_label_names_its_function_and_leaves_the_graph_usable():
    _, labels, _, loss = classifier()
    want = gradient(loss)
    labels.d[0] = 17
    with pytest.raises(RuntimeError, match=r"softmax_cross_entropy: .* 17"):
        loss.forward(clear_no_need_grad=True)
    labels.d[0] = 0
    np.testing.assert_array_equal(gradient(loss), want)


def test_a_backward_pass_that_failed_can_be_tried_again():
    _, labels, _, loss = classifier()
    want = gradient(loss)

    def fail_once():
        labels.d[0] = 17
        with pytest.raises(RuntimeError, match="17"):
            loss.backward(clear_buffer=True)
        labels.d[0] = 0

    np.testing.assert_allclose(gradient(loss, fail_once), want, rtol=1e-5, atol=1e-7)


class Failing(PythonFunction):
    error = None

    def setup_impl(self, inputs, outputs):
        outputs[0].reset_shape(inputs[0].shape, True)

    def forward_impl(self, inputs, outputs):
        if self.error:
            raise self.error
        outputs[0].data = inputs[0].data * 3

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        inputs[0].grad = outputs[0].grad * 3


def test_an_exception_in_a_python_function_comes_out_as_it_is():
    triple = Failing()
    loss = F.sin(triple(classifier()[3]))
    want = gradient(loss)
    triple.error = KeyError("mine")
    with pytest.raises(KeyError, match="mine"):
        gradient(loss)
    triple.error = None
    np.testing.assert_array_equal(gradient(loss), want)
    assert np.abs(want).max() > 0


@pytest.mark.skipif(os.name != "posix", reason="needs an interval timer")
def test_an_interrupt_stops_a_plan_and_leaves_the_graph_usable():
    x, identity = nn.Variable((256, 256)).apply(d=1), nn.Variable.from_numpy_array(np.eye(256))
    y = x
    for _ in range(200):
        y = F.affine(y, identity)
    y.forward(clear_buffer=True)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.005)
            while True:
                y.forward(clear_buffer=True)
    finally:
        signal.signal(signal.SIGALRM, previous)
    x.d = 2
    y.forward(clear_buffer=True)
    assert (y.d == 2).all()


def test_threads_may_run_one_graph_at_once():
    x = nn.Variable((128, 128)).apply(d=1)
    y = F.relu(F.affine(F.relu(F.affine(x, x)), x))

    def work():
        for _ in range(50):
            y.forward()

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    y.forward()
    assert (y.d == 128 * 128).all()


def test_a_long_chain_is_planned_without_recursion():
    x = nn.Variable.from_numpy_array(np.ones(1, np.float32), need_grad=True)
    y = x
    with nn.recompute():
        for _ in range(20_000):
            y = F.relu(y)
    x.grad.zero()
    y.forward(clear_no_need_grad=True)
    y.backward(clear_buffer=True)
    assert (y.d[0], x.g[0]) == (1, 1)


def test_settings_come_from_the_environment():
    def run(**variables):
        program = "import nbla; print(nbla.get_plan_mode(), nbla.get_memory_budget())"
        return subprocess.run(
            [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
        )

    assert run(NBLA_PLAN="off", NBLA_MEMORY_BUDGET="2GiB").stdout.split() == ["off", str(2 << 30)]
    assert "NBLA_PLAN" in run(NBLA_PLAN="sometimes").stderr
    assert "got 'fast'" in run(NBLA_DISABLE_PASSES="chains,fast").stderr


@pytest.mark.parametrize("clear_buffer", [False, True])
def test_inference_is_planned_up_to_a_shape_that_values_decide(clear_buffer):
    x = nn.Variable((6, 4))
    early, hidden = x + 1, F.relu(x * 2 - 1)
    picked = F.bool_gather(F.tanh(hidden), F.greater_scalar(F.sum(hidden, 1), 1))
    late = F.sum(picked, 0) + F.sum(hidden, 0) + F.sum(early, 0)
    before = _core.plans_made()
    for seed in range(5):
        x.d = values = np.random.RandomState(seed).randn(6, 4)
        nn.forward_all([early, late, hidden], clear_buffer=clear_buffer)
        h = np.maximum(values * 2 - 1, 0)
        np.testing.assert_allclose(hidden.d, h, atol=1e-5)
        np.testing.assert_allclose(early.d, values + 1, atol=1e-5)
        wanted = np.tanh(h)[h.sum(1) > 1].sum(0) + h.sum(0) + (values + 1).sum(0)
        np.testing.assert_allclose(late.d, wanted, atol=1e-4)
    assert _core.plans_made() == before + 1
