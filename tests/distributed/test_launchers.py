"""Ranks that a launcher has started never train alone. Here the launcher is only its variables."""

import sys

import pytest

from mpi_jobs import LOCAL, run
from nbla.distributed.launcher import launched_ranks
from systems import needs_mpi4py

SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
SBATCH = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}


@pytest.mark.parametrize(
    ("variables", "ranks"),
    [
        ({}, 1),
        (SRUN, 2),
        (SBATCH, 1),
        (SBATCH | {"SLURM_PROCID": "1"}, 4),
        (SBATCH | {"SLURM_STEP_NUM_TASKS": "1"}, 1),
        (SRUN | {"OMPI_COMM_WORLD_SIZE": "8"}, 8),
        ({"PMI_SIZE": "3"}, 3),
        ({"PMIX_RANK": "1"}, 2),
    ],
)
def test_the_number_of_ranks(monkeypatch, variables, ranks):
    monkeypatch.setattr("os.environ", variables)
    assert launched_ranks() == ranks


GOES_ON_ALONE = """
import sys
{cause}
import nnabla as nn, nnabla.solvers as S
from nnabla.utils.communicator_util import create_communicator
try:
    create_communicator(ignore_error=True, extension_module="cpu")
except RuntimeError as error:
    print("caught:", error)
w = nn.Variable((1,), need_grad=True)
w.g = 1
solver = S.Sgd()
solver.set_parameters(dict(w=w))
solver.update()
print("trained")
"""
NO_MPI = "sys.modules['mpi4py'] = None"


@pytest.mark.parametrize(
    ("cause", "message"), [pytest.param("", "sees only this one", marks=needs_mpi4py), (NO_MPI, "nbla[mpi]")]
)
def test_a_rank_that_catches_the_error_still_cannot_train(cause, message):
    status, output = run(sys.executable, "-c", GOES_ON_ALONE.format(cause=cause), settings=LOCAL | SRUN)
    assert status != 0 and "trained" not in output
    assert all(
        text in output for text in ("caught: 2 ranks were started", "must not train alone", message)
    ), output


def test_the_script_of_a_batch_job_can():
    status, output = run(sys.executable, "-c", GOES_ON_ALONE.format(cause=NO_MPI), settings=LOCAL | SBATCH)
    assert status == 0 and "trained" in output, output
