"""What is known of ``mpirun`` and Slurm's ``srun`` without loading MPI."""

import atexit
import os
import signal
import sys
from contextlib import suppress

# In the order of trust, since mpirun may run within a step of Slurm's.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def launched_ranks() -> int:
    """How many ranks the launcher has started, as far as it says."""
    for name in _SIZES:
        if size := _number(name):
            return size
    # The script of an sbatch job is one process, although it has SLURM_NTASKS too. Its SLURM_PROCID is 0.
    if rank := _number("SLURM_PROCID"):
        return max(rank + 1, _number("SLURM_NTASKS"))
    return _number("PMIX_RANK") + 1


def is_launched() -> bool:
    return launched_ranks() > 1 or "PMIX_RANK" in os.environ


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def report_early_failure() -> None:
    """MPICH's launcher overlooks a rank that fails before it has joined, and the others then wait for ever.

    It does end the job for a rank that dies of a signal.
    """
    process = os.getpid()

    def die_if_failed() -> None:
        if hasattr(sys, "last_value") and "mpi4py.MPI" not in sys.modules and os.getpid() == process:
            flush_output()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    if "PMI_SIZE" in os.environ and launched_ranks() > 1:
        atexit.register(die_if_failed)
