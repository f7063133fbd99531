"""`explain(threads=N)`: the replay on made-up times, and the recording on real graphs."""

import numpy as np
import pytest

import nbla as nn
import nbla.functions as F
from nbla import _core
from nbla.graph.scaling import replay_job, simulate_step
from shortcuts import noise, same, var


@pytest.mark.parametrize(
    ("tasks", "threads", "seconds"),
    [
        ([1] * 8, 4, 2),
        ([1] * 5, 4, 2),
        ([1, 3], 64, 3),
        ([5, 1, 1, 1, 1, 1], 2, 5),  # the second thread takes the rest of the first's share
        ([1, 1, 1, 1, 1, 5], 2, 7),  # the long task starts late, whoever gets it
    ],
)
def test_replay_shares_and_steals(tasks, threads, seconds):
    assert replay_job(tasks, threads, 0) == seconds


@pytest.mark.parametrize(("threads", "round_trips"), [(2, 1), (4, 1), (16, 2), (64, 3)])
def test_replay_pays_for_the_pool(threads, round_trips):
    assert replay_job([100] * threads, threads, 1) == 100 + round_trips


@pytest.mark.parametrize(
    ("cut", "round_trip", "memory_seconds", "seconds", "limit"),
    [
        ((4, [[1] * 4]), 0, 0, 5, "serial"),
        ((0, [[4, 4]]), 0, 0, 4, "few tasks"),
        ((0, [[5, 1, 1, 1]]), 0, 0, 5, "uneven tasks"),
        ((0, [[3] * 4]), 0, 0, 3, "finer cut"),
        ((0, [[1] * 4] * 2), 0.5, 0, 3, "pool"),
        ((0, [[2] * 4]), 0, 6, 6, "memory"),
        ((0, [[2] * 4]), 0, 60, 8, "memory"),  # never slower than it was on one core
    ],
)
def test_a_step_names_its_limit(cut, round_trip, memory_seconds, seconds, limit):
    step = simulate_step([(8, [], [])], [(*cut, [])], 4, round_trip, memory_seconds)
    assert (step.one_thread_seconds, step.seconds, step.limit) == (8, seconds, limit)


@pytest.mark.parametrize(
    ("jobs", "seconds"),
    [
        ([[4, 90], [4, 4], [4, 4]], 4),  # one disturbed recording does not count
        ([[4, 6], [4, 6], [4, 4]], 5),  # what is usual counts, but not against one task
        ([[0, 0]] * 3, 0),
    ],
)
def test_disturbed_recordings(jobs, seconds):
    step = simulate_step([(8, [], []), (80, [], []), (8, [], [])], [(0, [job], []) for job in jobs], 2, 0)
    assert (step.one_thread_seconds, step.seconds) == (8, seconds)


def test_a_pair_lasts_as_long_as_its_slower_half():
    halves = [(0, [[1] * 4], []), (1, [[2, 2]], [])]
    step = simulate_step([(9, [], [])], [(0, [], halves)], 4, 0)
    assert (step.seconds, step.tasks, step.limit) == (3, 4, "pair")


@pytest.fixture
def product():
    return F.batch_matmul(var(noise(1, 384, 256)), var(noise(1, 256, 256)))


def test_recording_cuts_for_the_threads_and_changes_no_result(product):
    nn.set_num_threads(1)
    product.forward()
    expected = product.d.copy()
    product.d = 0
    _, jobs, _ = _core.record_tasks(16, product.forward)
    assert max(map(len, jobs)) >= 16 and nn.get_num_threads() == 1
    same(product.d, expected)
    with pytest.raises(ZeroDivisionError, match="division"):
        _core.record_tasks(16, lambda: 1 / 0)
    assert nn.get_num_threads() == 1


def test_explain_simulates(product):
    assert nn.explain(product).scaling is None
    explanation = nn.explain(product, threads=16, bandwidth=None)
    assert len(explanation.scaling.steps) == len(explanation.steps)
    assert max(step.tasks for step in explanation.scaling.steps) >= 16
    assert "Simulated on 16 cores, with no limit on bandwidth" in str(explanation)


def test_slow_memory_limits_every_step(product):
    explanation = nn.explain(product, timed=False, threads=16, bandwidth=1)
    assert all(step.seconds >= step.one_thread_seconds > 0 for step in explanation.scaling.steps)
    assert "simulated ms" in str(explanation)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"threads": count}, "threads must be a whole number from 1 to 256") for count in (0, 257, 2.5)),
        *(({"threads": 2, "bandwidth": rate}, "bandwidth must be positive") for rate in (0, np.nan)),
    ],
)
def test_bad_machines_are_refused(product, arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.explain(product, **arguments)
