"""nbla_utils and nbla-native, which are built only where their system libraries are found."""

import shlex
import subprocess

import numpy as np
import pytest

from nbla.cli.native import ABSENT, PROGRAM

needs_utils = pytest.mark.skipif(not PROGRAM.exists(), reason=ABSENT)


def _start(line):
    return subprocess.run(
        [PROGRAM, *shlex.split(line)], capture_output=True, text=True, errors="replace", timeout=120, env={}
    )


def native(line):
    """What a command that must succeed prints."""
    done = _start(line)
    assert done.returncode == 0, done.stderr
    return done.stdout


def native_fails(line, status=1):
    """The one line of a command that must fail."""
    done = _start(line)
    assert done.returncode == status, done.stderr
    (message,) = (text for text in done.stderr.splitlines() if "warning:" not in text)
    return message


def native_infer(model, *inputs, flags="", outputs=1):
    """The flat outputs for inputs that are arrays."""
    for index, values in enumerate(inputs):
        np.asarray(values, np.float32).tofile(f"in{index}.bin")
    native(f"infer -c {model} -o out {flags} " + " ".join(f"in{index}.bin" for index in range(len(inputs))))
    results = [np.fromfile(f"out_{index}.bin", np.float32) for index in range(outputs)]
    return results[0] if outputs == 1 else results


def native_errors(line):
    """What a command prints on its standard error, however it ends."""
    return _start(line).stderr
