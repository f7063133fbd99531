"""Collectives between two processes, each with a device."""

from pathlib import Path

import pytest

from gpu_runs import is_emulated
from mpi_jobs import LOCAL, mpirun
from nbla.devices import cuda

PROGRAM = Path(__file__).with_name("on_two_gpus.py")


def job(devices, folder, **variables):
    return mpirun(2, PROGRAM, devices, settings=LOCAL | {"TMPDIR": str(folder)} | variables)


def test_collectives_stay_on_the_devices(tmp_path):
    if cuda.get_device_count() < 2:
        pytest.skip("needs two GPUs")
    status, output = job(2, tmp_path)
    assert status == 0 and output.count("done") == 2 and "host's memory" not in output, output


def test_ranks_that_share_a_device_go_through_the_host(tmp_path):
    status, output = job(1, tmp_path)
    assert status == 0 and output.count("done") == 2 and output.count("some ranks share a GPU") == 1, output


def test_an_nccl_that_gives_wrong_results_is_refused(tmp_path):
    if not is_emulated():
        pytest.skip("only the emulated one can be told to")
    status, output = job(2, tmp_path, NBLA_EMULATOR_FAULT="rank_order")
    assert status != 0 and "NCCL failed its self-check, so it will not be used: all_gather is wrong" in output
