"""Puts ``nbla-native`` on the path. The program itself, in the package's bin folder, needs no Python."""

import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).parents[1] / "bin" / "nbla-native"
ABSENT = "nbla was built without libprotobuf, HDF5, libzip and ICU; docs/cpp.md says how to add them"


def main() -> None:
    if not PROGRAM.exists():
        sys.exit(f"nbla-native: error: {ABSENT}")
    os.execv(PROGRAM, [PROGRAM.name, *sys.argv[1:]])
