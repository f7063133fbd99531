"""The example of a custom op, built with pybind11 and with nanobind against the installed package."""

import shutil
import sys
from pathlib import Path

import nanobind
import pybind11
import pytest

from native_programs import cmake

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def modules(installed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom_op")
    shutil.copytree(HERE.parents[1] / "examples/cpp/custom_op", folder / "source")
    options = {
        "Python_EXECUTABLE": sys.executable,
        "nbla_DIR": installed.package / "cmake",
        "pybind11_DIR": pybind11.get_cmake_dir(),
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    cmake("-S", folder / "source", "-B", folder / "build", *(f"-D{name}={x}" for name, x in options.items()))
    cmake("--build", folder / "build", "--parallel", 2)
    return folder / "build"


# Each gets a process of its own, since both register the same op.
@pytest.mark.parametrize("module", ["with_pybind11", "with_nanobind"])
def test_custom_op(installed, modules, module):
    printed = installed.python(HERE / "use_extension.py", module, path=[modules, HERE.parent / "support"])
    assert printed.split() == [str(installed.package), "done"]
