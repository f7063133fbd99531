"""A fault on one rank ends the whole job, with its cause. A job that hangs fails by its time limit."""

import re
import sys
from pathlib import Path

import pytest

from mpi_jobs import mpirun, run
from nbla.distributed.cores import fair_share
from systems import needs_mpi4py

MESSAGES = {
    "exception": "rank 1 of 2 ends the job: ValueError: the data is damaged",
    "exception_before_joining": "ValueError: the data is damaged",
    "exception_in_backward": "rank 1 of 2 ends the job: ValueError: the data is damaged",
    "caught_in_backward": "the data is damaged.*rank 1 of 2 ends the job: it has exited",
    "killed": "signal 9",
    "exit": "the data is damaged.*rank 1 of 2 ends the job: it has exited",
    "end_of_program": "rank 1 of 2 ends the job: it has exited, and others wait for it in a collective",
    "abort": "rank 1 of 2 ends the job: the program called abort",
    "other_arrays": "the ranks of group 'world' disagree: rank 0 gives 6 arrays, but rank 1 gives 5",
}


@pytest.mark.parametrize("fault", MESSAGES)
def test_a_fault_on_one_rank(fault):
    outcome = mpirun(2, Path(__file__).with_name("failing_job.py"), fault, seconds=90)
    assert outcome.status != 0
    assert re.search(MESSAGES[fault], outcome.output, re.DOTALL), outcome.output
    assert "went on regardless" not in outcome.output


UNEVEN_ENDS = """
import multiprocessing, time
import nnabla as nn, nnabla.communicators as C
nn.set_num_threads(3)
comm = C.Comm(nn.Context())
assert nn.get_num_threads() == 3
if comm.rank == 0:
    loader = multiprocessing.get_context("fork").Process(target=int, args=["not a number"])
    loader.start(), loader.join()
    time.sleep(1)
    print("saved")
else:
    used = time.process_time()
comm.barrier()
assert comm.rank == 0 or time.process_time() - used < 0.5
"""


def test_waiting_takes_no_core_and_a_forked_child_is_no_rank():
    outcome = mpirun(2, "-c", UNEVEN_ENDS)
    assert outcome.status == 0 and "saved" in outcome.output, outcome.output


ALONE = """
import numpy as np, nnabla as nn, nnabla.functions as F, nnabla.parametric_functions as PF
from nnabla.utils.communicator_util import create_communicator, single_or_rankzero
comm = create_communicator(extension_module="cpu")
assert (comm.size, comm.rank, comm.local_rank, single_or_rankzero()) == (1, 0, 0, True)
x = nn.Variable.from_numpy_array(np.ones((2, 2)), need_grad=True)
assert PF.sync_batch_normalization(x, comm).parent.name == "SyncBatchNormalization"
loss, copy = F.sum(x), nn.NdArray(2, 2)
loss.forward()
for scale in (1, 0.25):
    loss.backward(communicator_callbacks=comm.all_reduce_callback(x.grad, 1, scale_grad=scale))
comm.all_reduce(x.grad, division=True), comm.bcast(x.grad, 0), comm.barrier(), comm.all_gather(x.grad, [copy])
assert (copy.data == 0.5).all()
"""


@needs_mpi4py
def test_without_mpirun_there_is_one_rank():
    assert run(sys.executable, "-c", ALONE) == (0, "")


MISSING = """
import sys
import nnabla as nn, nnabla.communicators as C
from nnabla.utils.communicator_util import create_communicator, single_or_rankzero
{cause}
assert create_communicator(ignore_error=True, extension_module="cpu") is None and single_or_rankzero()
try:
    C.MultiProcessCommunicator(nn.Context())
except RuntimeError as error:
    print("raised:", error)
"""


@pytest.mark.parametrize(
    ("cause", "message"),
    [
        ("sys.modules['mpi4py'] = None", r'pip install "\.\[mpi\]".*nbla\[mpi\]'),
        pytest.param(
            "sys.modules['mpi4py.MPI'] = None", r"needs an MPI library.*pip install mpich", marks=needs_mpi4py
        ),
    ],
)
def test_without_a_working_mpi_programs_can_fall_back(cause, message):
    outcome = run(sys.executable, "-c", MISSING.format(cause=cause))
    assert outcome.status == 0 and re.search(f"raised: .*{message}", outcome.output), outcome.output


@pytest.mark.parametrize(
    ("of_ranks", "usable", "threads"),
    [
        ([range(16)] * 3, 16, 5),
        ([range(8), range(8, 16)], 8, 8),  # Each is bound to a socket.
        ([range(8), range(8, 16)] * 2, 8, 4),
        ([range(64)] * 2, 6, 3),  # A container's quota.
        ([range(2)] * 4, 2, 1),
    ],
)
def test_ranks_share_the_cores(of_ranks, usable, threads):
    assert fair_share(of_ranks[0], of_ranks, usable) == threads
