"""The planner never changes an answer, whatever happens between the runs."""

import numpy as np
import pytest

import nbla as nn
from nbla import _core
from random_programs import observe


def assert_alike(got, want, tolerance):
    for (name, value), (wanted_name, wanted) in zip(got, want, strict=True):
        assert name == wanted_name
        if wanted is None:
            continue
        assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), name
        if tolerance == 0:
            assert value.tobytes() == wanted.tobytes(), name
        else:
            # By the norm, since rounding may put a single element on the other side of a kink.
            assert np.linalg.norm(value - wanted) <= tolerance * np.linalg.norm(wanted) + 1e-6, name


def interpreted(seed):
    nn.set_plan_mode("off")
    return observe(seed)


@pytest.mark.parametrize("seed", range(150))
def test_planned_programs_see_what_interpreted_ones_do(seed):
    want = interpreted(seed)
    nn.set_plan_mode("auto" if seed % 3 == 0 else "always")
    assert_alike(observe(seed), want, 1e-4)


@pytest.mark.parametrize("name", _core.pass_names())
def test_each_pass_can_be_switched_off_and_can_run_alone(name):
    first = 1000 + 3 * _core.pass_names().index(name)
    for seed in range(first, first + 3):
        want = interpreted(seed)
        nn.set_plan_mode("always")
        for disabled in ([name], set(_core.pass_names()) - {name}):
            nn.disable_passes(disabled)
            before = _core.plans_made()
            assert_alike(observe(seed), want, 1e-4)
            assert _core.plans_made() > before


@pytest.mark.parametrize("seed", range(2000, 2020))
def test_the_number_of_threads_changes_no_bit(seed):
    nn.set_num_threads(1)
    want = observe(seed)
    for threads in (2, 5):
        nn.set_num_threads(threads)
        assert_alike(observe(seed), want, 0)
