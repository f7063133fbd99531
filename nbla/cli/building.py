"""What a C or C++ program needs to build against this copy of nbla."""

from __future__ import annotations

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from nbla import _core

# The build puts the libraries, the headers and the CMake files beside the extension module.
_PACKAGE = Path(_core.__file__).resolve().parent


def config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags; put them after your own")
    parser.add_argument("--libs", action="store_true", help="the linker's flags; put them after your files")
    parser.add_argument("--cmake-dir", action="store_true", help="the folder to give CMake as nbla_DIR")
    parser.add_argument("--language", choices=["c++", "c"], default="c++", help="what --cflags is for")


def config(args: argparse.Namespace) -> None:
    if not (args.cflags or args.libs or args.cmake_dir):
        raise ValueError("say what to print: --cflags, --libs or --cmake-dir")
    if args.cflags or args.libs:
        print(_windows_flags(args) if sys.platform == "win32" else _unix_flags(args))
    if args.cmake_dir:
        print(_PACKAGE / "cmake")


def _windows_flags(args: argparse.Namespace) -> str:
    """Both Microsoft's compiler and MinGW's take these."""
    if args.language != "c":
        raise ValueError("on Windows, nbla.dll has only the C API of nbla/model.h, so pass --language c")
    flags = [f"-I{_PACKAGE / 'include'}"] if args.cflags else []
    return subprocess.list2cmdline([*flags, _PACKAGE / "nbla.lib"] if args.libs else flags)


def _unix_flags(args: argparse.Namespace) -> str:
    flags = []
    if args.cflags:
        flags += ["-std=c++20"] if args.language == "c++" else []
        flags += [f"-I{_PACKAGE / 'include'}"]
    if args.libs:
        libraries = [f"-l{name}" for name in ("nbla_utils", "nbla") if any(_PACKAGE.glob(f"lib{name}.*"))]
        flags += [f"-L{_PACKAGE}", f"-Wl,-rpath,{_PACKAGE}", *libraries]
    return shlex.join([*flags, "-pthread"])
