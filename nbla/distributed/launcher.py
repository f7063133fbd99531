"""What is known of ``mpirun`` without loading MPI."""

import atexit
import os
import signal
import sys
from contextlib import suppress


def launched_ranks() -> int:
    """How many ranks the launcher says it has started."""
    for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE"):
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    return 1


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
