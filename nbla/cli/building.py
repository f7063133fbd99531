"""What a C or C++ program needs to build against this copy of nbla."""

from __future__ import annotations

import argparse
import shlex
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
    flags = []
    if args.cflags:
        flags += ["-std=c++20"] if args.language == "c++" else []
        flags += [f"-I{_PACKAGE / 'include'}"]
    if args.libs:
        libraries = [f"-l{name}" for name in ("nbla_utils", "nbla") if any(_PACKAGE.glob(f"lib{name}.*"))]
        flags += [f"-L{_PACKAGE}", f"-Wl,-rpath,{_PACKAGE}", *libraries]
    if flags:
        print(shlex.join([*flags, "-pthread"]))
    if args.cmake_dir:
        print(_PACKAGE / "cmake")
