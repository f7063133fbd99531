"""Writing a .nbla model, alone or joined to the runner."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from nbla import _core
from nbla.formats import atomic_write

_RUNNER = Path(__file__).parents[1] / "bin" / "nbla-runner"
_ALIGNMENT = 64  # That of the arrays within a model, which the runner maps where they are.


def write_compiled(path: str | os.PathLike[str], pieces: Sequence[memoryview]) -> None:
    is_program = not os.fspath(path).lower().endswith(".nbla")
    with atomic_write(path) as stream:
        if is_program:
            runner = _RUNNER.read_bytes()
            stream.write(runner + bytes(-len(runner) % _ALIGNMENT))
        stream.writelines(pieces)
        if is_program:
            stream.write(_core.model_trailer(sum(piece.nbytes for piece in pieces)))
    if is_program and os.path.isfile(path):
        mode = os.stat(path).st_mode
        os.chmod(path, mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
