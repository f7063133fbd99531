"""Independent steps that run together, each on half of the threads."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
import nbla.parametric_functions as PF
from nbla import _core
from shortcuts import noise, var


def perceptron(batch, width):
    h = var(noise(batch, width))
    for layer in range(5):
        h = F.tanh(PF.affine(h, width, name=str(layer)))
    return F.mean(h)


def convolutions():
    h = var(noise(8, 16, 8, 8))
    for layer in range(4):
        h = h + F.relu(PF.convolution(h, 16, (3, 3), pad=(1, 1), name=str(layer)))
    return F.mean(h)


def gradients(loss):
    parameters = nn.get_parameters().values()
    for parameter in parameters:
        parameter.grad.zero()
    loss.forward(clear_no_need_grad=True)
    loss.backward(clear_buffer=True)
    return [parameter.g.tobytes() for parameter in parameters]


def pairs_of(loss, threads):
    gradients(loss)
    _, _, halves = _core.record_tasks(threads, lambda: gradients(loss))
    return len(halves) // 2


@pytest.mark.parametrize("build", [lambda: perceptron(64, 128), lambda: perceptron(61, 100), convolutions])
def test_pairs_change_no_bit_and_take_no_memory(build):
    loss = build()
    nn.disable_passes(["pairs"])
    assert pairs_of(loss, 64) == 0
    want, arena = gradients(loss), nn.explain(loss, timed=False).arena_bytes
    nn.disable_passes([])
    assert pairs_of(loss, 64) > 0
    assert nn.explain(loss, timed=False).arena_bytes <= arena
    for threads in (1, 2, 3, 8):
        nn.set_num_threads(threads)
        assert all(gradients(loss) == want for _ in range(20))


def test_longer_steps_pair_only_on_more_threads():
    loss = perceptron(128, 256)
    assert [pairs_of(loss, threads) > 0 for threads in (1, 2, 64)] == [False, False, True]


def test_steps_that_one_core_runs_whole_stay_there():
    assert pairs_of(perceptron(32, 64), 64) == 0


def test_a_step_waits_for_the_one_that_it_reads():
    h = var(noise(64, 128))
    for layer in range(4):
        h = PF.affine(h, 128, name=str(layer))
    h.forward(clear_buffer=True)
    assert _core.record_tasks(64, lambda: h.forward(clear_buffer=True))[2] == []


def test_the_steps_of_a_pair_share_its_simulated_time():
    explanation = nn.explain(perceptron(64, 128), threads=64, bandwidth=None)
    steps = explanation.scaling.steps
    assert len(steps) == len(explanation.steps)
    speed_ups = np.array([step.one_thread_seconds / step.seconds for step in steps if step.tasks > 1])
    assert np.isclose(speed_ups[1:], speed_ups[:-1], rtol=1e-12, atol=0).any()
