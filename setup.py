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
ALIASES = {"nnabla": "nbla", "nnabla_ext": "nbla.ext"}


def write_alias_stubs(prefix: Path, alias: str, package: str) -> None:
    """Editors and type checkers cannot follow an import hook, so give them a stub for each aliased module."""
    folder = prefix.joinpath(*package.split("."))
    for source in folder.rglob("*.py"):
        relative = source.relative_to(folder).with_suffix("")
        parts = [part for part in relative.parts if part != "__init__"]
        if not any(part.startswith("_") for part in parts):
            stub = prefix / alias / relative.with_suffix(".pyi")
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.write_text(f"from {'.'.join([package, *parts])} import *\n", encoding="utf-8")
    (prefix / alias / "py.typed").touch()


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
            for alias, package in ALIASES.items():
                write_alias_stubs(prefix, alias, package)


setup(
    packages=[*find_packages(include=["nbla", "nbla.*"]), *ALIASES],
    ext_modules=[Extension("nbla._core", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
