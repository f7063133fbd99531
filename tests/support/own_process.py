"""For tests that could crash or hang their interpreter, or that must limit or measure the whole of it."""

import os
import resource
import subprocess
import sys
from pathlib import Path


def run_python(*arguments, timeout=300):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)


def runs_to_a_clean_exit(program):
    result = run_python("-c", program)
    assert result.returncode == 0, result.stderr


def limit_memory(spare):
    """Lets this process take only ``spare`` more bytes of address space; None lifts the limit."""
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (hard if spare is None else taken + spare, hard))
