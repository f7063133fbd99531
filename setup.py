"""Builds the C++ core and the bindings through CMake. The project's metadata is in pyproject.toml.

CMAKE_ARGS in the environment adds options, and CMAKE_BUILD_PARALLEL_LEVEL limits the number of jobs.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path(__file__).resolve().parent


class CMakeBuild(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        cmake = shutil.which("cmake")
        if cmake is None:
            raise SystemExit("building nbla without pip's build isolation needs CMake: pip install cmake")
        folder = Path(self.build_temp).resolve()
        prefix = SOURCE if self.inplace else Path(self.build_lib).resolve()
        options = [
            "--fresh",  # A cache from an earlier build names tools in an environment that pip has deleted.
            *(["-G", "Ninja"] if shutil.which("ninja") else []),
            "-DCMAKE_BUILD_TYPE=Release",
            "-DNBLA_PYTHON=ON",
            f"-DPython_EXECUTABLE={sys.executable}",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run([cmake, "-S", SOURCE, "-B", folder, *options], check=True)
        subprocess.run([cmake, "--build", folder], check=True)
        subprocess.run(
            [cmake, "--install", folder, "--component", "python", "--prefix", prefix, "--strip"], check=True
        )
        if not self.inplace:
            subprocess.run(
                [sys.executable, SOURCE / "build_tools/alias_stubs.py", prefix, prefix], check=True
            )


setup(
    packages=[*find_packages(include=["nbla", "nbla.*"]), "nnabla", "nnabla_ext"],
    ext_modules=[Extension("nbla._core", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
