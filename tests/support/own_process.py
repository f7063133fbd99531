"""For tests that could crash or hang their interpreter, or that must limit or measure the whole of it."""

import ctypes
import mmap
import os
import subprocess
import sys
from pathlib import Path


def run_python(*arguments, timeout=300, **variables):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


def runs_to_a_clean_exit(program):
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr


def _bytes_in_statm(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


def resident_bytes():
    if sys.platform != "win32":
        return _bytes_in_statm(1)
    counters, this_process = (ctypes.c_size_t * 9)(), ctypes.c_void_p(-1)  # PROCESS_MEMORY_COUNTERS
    assert ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
    return counters[2]  # WorkingSetSize


def limit_memory(spare):
    """Lets this process take only ``spare`` more bytes of address space; None lifts the limit."""
    import resource  # Windows has none.

    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (hard if spare is None else _bytes_in_statm(0) + spare, hard))
