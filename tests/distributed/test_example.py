import re
from pathlib import Path

from mpi_jobs import mpirun

EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"


def test_the_example_learns_on_two_ranks(tmp_path):
    outcome = mpirun(2, EXAMPLE, "--epochs", 3, "--output", tmp_path / "weights.h5")
    assert outcome.status == 0, outcome.output
    (accuracy,) = re.findall(r"held-out accuracy: ([\d.]+)%", outcome.output)
    assert float(accuracy) > 95 and (tmp_path / "weights.h5").exists()
