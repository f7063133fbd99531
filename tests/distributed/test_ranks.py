"""The checks of collective_checks.py and training_checks.py, on two ranks and on four."""

import re
from pathlib import Path

import pytest

from mpi_jobs import mpirun

CHECKS = [
    name
    for path in sorted(Path(__file__).parent.glob("*_checks.py"))
    for name in re.findall(r"^def check_(\w+)", path.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module", params=[2, 4])
def job(request, tmp_path_factory):
    """What the job printed, and the checks that each rank passed. The first that fails ends the job."""
    folder = tmp_path_factory.mktemp("ranks")
    outcome = mpirun(request.param, Path(__file__).with_name("on_each_rank.py"), folder)
    lists = [folder / f"rank{rank}" for rank in range(request.param)]
    return outcome, [path.read_text().split() if path.exists() else [] for path in lists]


@pytest.mark.parametrize("name", CHECKS)
def test_on_every_rank(job, name):
    outcome, passed = job
    assert all(name in of_rank for of_rank in passed), outcome.output


def test_the_job_ends_well(job):
    assert job[0].status == 0, job[0].output
