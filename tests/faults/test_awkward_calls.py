"""A short run of awkward_calls.py, which `make release-check` runs for longer."""

import re
from pathlib import Path

from own_process import run_python
from systems import needs_fork

pytestmark = needs_fork
HERE = Path(__file__).parent


def test_no_call_crashes_or_hangs():
    result = run_python(HERE / "awkward_calls.py")
    assert result.returncode == 0, result.stdout + result.stderr
    calls, passed = (int(number) for number in re.findall(r"^\d+", result.stdout, re.MULTILINE))
    assert passed > calls / 2


def test_a_crash_and_a_hang_are_traced_to_their_calls():
    program = f"""
import os, sys
sys.path.append({str(HERE)!r})
import awkward_calls

def run(call):
    if str(call) == str(awkward_calls.awkward_call(0, "Pad", 3)):
        os.abort()
    while str(call) == str(awkward_calls.awkward_call(0, "Pad", 5)):
        pass
    return True

awkward_calls.run, awkward_calls.MOST_CPU_SECONDS = run, 0.2
awkward_calls.main()
"""
    result = run_python("-c", program, "--only", "Pad", "--calls", "8")
    assert result.returncode == 1
    assert re.search(r"SIGABRT: .*--first 3 .*pad_width=.*\nhung: .*--first 5 ", result.stdout)
    assert "6 ran forward and backward" in result.stdout
