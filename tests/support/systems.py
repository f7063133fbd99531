"""What some tests need and Windows lacks."""

import sys

import pytest

ON_WINDOWS = sys.platform == "win32"
EXE = ".exe" if ON_WINDOWS else ""


def not_on_windows(reason):
    return pytest.mark.skipif(ON_WINDOWS, reason=reason)


def skip_on_windows(reason):
    if ON_WINDOWS:
        pytest.skip(reason)


NO_COMPILER = "needs a compiler as Unix has it"
needs_compiler = not_on_windows(NO_COMPILER)
NO_MPI_LIBRARY = "needs mpi4py and an MPI library, which are not installed on Windows"
needs_mpi4py = not_on_windows(NO_MPI_LIBRARY)
needs_fork = not_on_windows("Windows has no fork")
needs_limits = not_on_windows("Windows has no setrlimit")
needs_links = not_on_windows("making a symbolic link takes a privilege on Windows")
