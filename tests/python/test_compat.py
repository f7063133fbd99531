"""The small modules that exist only because nnabla had them."""

import numpy as np
import pytest

import nbla as nn
from nbla import dtypes
from nbla.lms import SwapInOutScheduler
from nbla.utils import communicator_util


def test_dtypes_are_numbered_both_ways():
    assert (dtypes.int_to_np_dtype[11], dtypes.np_dtpye_to_int[np.uint8]) == (np.float32, 2)
    assert dtypes.np_dtpye_to_int[np.longlong] == dtypes.np_dtpye_to_int[np.int64] == 9


def test_a_scheduler_lowers_the_memory_budget_for_a_block():
    context, before = nn.get_current_context(), nn.get_memory_budget()
    small, large = (SwapInOutScheduler(context, context, size, 5e9) for size in (1e6, 3.5e9))
    with pytest.raises(KeyError), small:
        with large:
            assert nn.get_memory_budget() == 10**6
        raise KeyError
    assert nn.get_memory_budget() == before
    with pytest.raises(RuntimeError, match="without start_scheduling"):
        small.end_scheduling()


def test_a_program_shares_its_own_communicator(monkeypatch):
    own = type("Communicator", (), {"rank": 1})()
    monkeypatch.setattr(communicator_util, "_current_communicator", own)
    assert communicator_util.current_communicator() is own
    assert not communicator_util.single_or_rankzero()


def test_there_is_gpu_memory_only_with_a_gpu():
    from nnabla_ext.cuda import is_available
    from nnabla_ext.cuda.init import get_device_memory_size

    free, total = get_device_memory_size()
    assert 0 < free <= total if is_available() else free == total == 0
