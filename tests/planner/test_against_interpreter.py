"""The planner never changes an answer, whatever happens between the runs."""

import functools
import re

import numpy as np
import pytest

import nbla as nn
from gpu_runs import needs_exact_repeats, on_cpu
from nbla import _core
from random_programs import observe


def interpreted(seed, jitter=0):
    mode = nn.get_plan_mode()
    nn.set_plan_mode("off")
    with on_cpu():
        seen = observe(seed, jitter)
    nn.set_plan_mode(mode)
    return seen


def arrays(got, want):
    """The pairs of arrays, once all else that was seen has been found equal."""
    assert [name for name, _ in got] == [name for name, _ in want]
    for index, ((name, value), (_, wanted)) in enumerate(zip(got, want, strict=True)):
        if wanted is not None:
            assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), name
            yield index, value, wanted


def assert_as_interpreted(seed):
    """To 2e-5, and beyond that only by what a few roundings of its inputs do to the interpreter itself."""
    jittered = functools.cache(lambda: interpreted(seed, jitter=1e-6))
    want = interpreted(seed)
    for index, value, wanted in arrays(observe(seed), want):
        excess = np.linalg.norm(value - wanted) - 2e-5 * np.linalg.norm(wanted) - 1e-6
        assert excess <= 0 or excess <= 4 * np.linalg.norm(jittered()[index][1] - wanted), want[index][0]


@pytest.mark.parametrize("seed", range(150))
def test_planned_programs_see_what_interpreted_ones_do(seed):
    nn.set_plan_mode("auto" if seed % 3 == 0 else "always")
    assert_as_interpreted(seed)


@pytest.mark.parametrize("name", _core.pass_names())
def test_each_pass_can_be_switched_off_and_can_run_alone(name):
    first = 1000 + 3 * _core.pass_names().index(name)
    for seed in range(first, first + 3):
        for disabled in ([name], set(_core.pass_names()) - {name}):
            nn.disable_passes(disabled)
            before = _core.plans_made()
            assert_as_interpreted(seed)
            assert _core.plans_made() > before


@pytest.mark.parametrize("seed", range(2000, 2020))
def test_the_number_of_threads_changes_no_bit(seed):
    needs_exact_repeats()
    nn.set_num_threads(1)
    want = observe(seed)
    for threads in (2, 5):
        nn.set_num_threads(threads)
        assert all(value.tobytes() == wanted.tobytes() for _, value, wanted in arrays(observe(seed), want))


@pytest.mark.parametrize("seed", range(3000, 3030))
def test_a_budget_changes_no_bit(seed):
    needs_exact_repeats()
    """The program runs again under the least budget that each of its plans can meet."""
    want, budget = observe(seed), 1
    while True:
        nn.set_memory_budget(budget)
        try:
            got = observe(seed)
            break
        except MemoryError as refusal:
            budget = int(re.search(r"at least (\d+) bytes", str(refusal))[1])
    assert all(value.tobytes() == wanted.tobytes() for _, value, wanted in arrays(got, want))
