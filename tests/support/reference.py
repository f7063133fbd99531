"""Finds nnabla 1.39, for the tests that compare with it.

NBLA_REFERENCE_PYTHON names an interpreter that has it. Without that, the wheel is installed for Python 3.10.
"""

import os
import shutil
import subprocess

import pytest

from systems import skip_on_windows

REQUIREMENTS = ["nnabla==1.39.0", "numpy<2", "setuptools<81"]


def run(*command, timeout=600):
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL)


def find_python_3_10():
    # pyenv puts a python3.10 on PATH that refuses to run unless that version is selected.
    if shutil.which("pyenv") and (found := run("pyenv", "whence", "--path", "python3.10").stdout):
        return found.splitlines()[0]
    return shutil.which("python3.10")


def find_reference_python(pytestconfig):
    if given := os.environ.get("NBLA_REFERENCE_PYTHON"):
        return given
    skip_on_windows("set NBLA_REFERENCE_PYTHON to a Python for Windows that has nnabla 1.39")
    folder = pytestconfig.rootpath / "build" / "nnabla-1.39"
    python, ready = folder / "bin" / "python", folder / "installed"
    if not ready.exists():
        base = find_python_3_10()
        if base is None:
            pytest.skip("nnabla 1.39 needs Python 3.10: put python3.10 on PATH, or set NBLA_REFERENCE_PYTHON")
        install = ["-I", "-m", "pip", "install", "--retries=1", *REQUIREMENTS]
        for command in ([base, "-I", "-m", "venv", "--clear", folder], [python, *install]):
            try:
                result = run(*command)
            except subprocess.TimeoutExpired:
                pytest.skip("installing nnabla 1.39 took too long; set NBLA_REFERENCE_PYTHON")
            if result.returncode != 0:
                pytest.skip(
                    f"nnabla 1.39 cannot be installed here: {(result.stderr or result.stdout)[-300:]}"
                )
        ready.touch()
    return python
