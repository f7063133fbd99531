"""Builds and runs C and C++ programs against an installed copy of the package, outside the source tree."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbla

WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def checked(*command, **options):
    """The standard output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def cmake(*arguments):
    return checked(shutil.which("cmake", path=Path(sys.executable).parent) or "cmake", *arguments)


class Installed:
    """The package, copied to ``site`` as pip lays it out."""

    def __init__(self, site):
        self.site = site
        self.package = site / "nbla"
        shutil.copytree(nbla.__path__[0], self.package)

    def python(self, *arguments, path=()):
        """Runs Python with this copy, and ``path``, to import from."""
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [self.site, *path]))}
        return checked(sys.executable, *arguments, env=environment, cwd=self.site)

    def config(self, *flags):
        return shlex.split(self.python("-m", "nbla", "config", *flags))

    def compile(self, source, folder, *flags):
        """Builds a copy of one .c or .cpp file in ``folder``, and gives the program's path."""
        copy = Path(folder) / Path(source).name
        if copy != Path(source):
            shutil.copy(source, copy)
        compiler, language = ("cc", "c") if copy.suffix == ".c" else ("c++", "c++")
        ours = self.config("--cflags", "--libs", "--language", language)
        checked(compiler, *WARNINGS, *flags, copy.name, "-o", copy.stem, *ours, cwd=folder)
        return copy.with_suffix("")

    @staticmethod
    def run(program, *arguments, **options):
        """The standard output of a program that must succeed, with nothing in its environment."""
        return checked(program, *arguments, **{"env": {}} | options)
