"""Builds the C++ core and the bindings through CMake. The project's metadata is in pyproject.toml.

NBLA_CUDA=1 in the environment adds the CUDA plugin. CMAKE_ARGS adds options, and
CMAKE_BUILD_PARALLEL_LEVEL limits the number of jobs.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent
WITH_CUDA = os.environ.get("NBLA_CUDA", "") not in ("", "0")
FOR_WINDOWS = sysconfig.get_platform() == "win-amd64"  # A cross build says so in _PYTHON_HOST_PLATFORM.
WINDOWS_TOOLCHAIN = SOURCE / "build_tools/windows.cmake"


def cuda_requirements() -> list[str]:
    """NVIDIA's wheels also hold the headers that the build needs."""
    line = re.search(r"^cuda = (.+)$", (SOURCE / "pyproject.toml").read_text("utf-8"), re.MULTILINE)
    assert line
    return list(json.loads(line[1]))


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


class CMakeBuild(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        cmake = shutil.which("cmake")
        if cmake is None:
            raise SystemExit("building nbla without pip's build isolation needs CMake: pip install cmake")
        if WITH_CUDA and not (shutil.which("nvcc") or os.environ.get("CUDACXX")):
            raise SystemExit(
                "the CUDA plugin needs nvcc, of CUDA 13: put it on the PATH, or name it in CUDACXX"
            )
        prefix = SOURCE if self.inplace else Path(self.build_lib).resolve()
        options = [
            *(["-G", "Ninja"] if shutil.which("ninja") else []),
            *(["--toolchain", str(WINDOWS_TOOLCHAIN), "-DNBLA_UTILS=OFF"] if FOR_WINDOWS else []),
            "-DCMAKE_BUILD_TYPE=Release",
            "-DNBLA_PYTHON=ON",
            f"-DNBLA_CUDA={'ON' if WITH_CUDA else 'OFF'}",
            f"-DPython_EXECUTABLE={sys.executable}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        # A new folder, since an old one names tools in an environment that pip has deleted. It lies beside
        # build/, so that the compiler sees the same relative paths, and ccache serves both and every Python.
        with tempfile.TemporaryDirectory(prefix="build-", dir=SOURCE) as folder:
            run(cmake, "-S", SOURCE, "-B", folder, *options)
            run(cmake, "--build", folder)
            run(cmake, "--install", folder, "--component", "python", "--prefix", prefix, "--strip")
        if not self.inplace:
            run(sys.executable, SOURCE / "build_tools/alias_stubs.py", prefix, prefix)


setup(
    packages=[*find_packages(include=["nbla", "nbla.*"]), "nnabla", "nnabla_ext"],
    ext_modules=[Extension("nbla._core", sources=[])],
    setup_requires=cuda_requirements() if WITH_CUDA else [],
    cmdclass={"build_ext": CMakeBuild},
)
