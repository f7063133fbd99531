"""Writing a .nbla model, alone or joined to the runner."""

from __future__ import annotations

import os
from collections.abc import Sequence

from nbla import _core
from nbla.formats import atomic_write
from nbla.formats.runner import OWN_RUNNER, read_runner

_ALIGNMENT = 64  # That of the arrays within a model, which the runner maps where they are.


def runner_for(path: str | os.PathLike[str], runner: str | os.PathLike[str] | None) -> bytes:
    """What comes before the model in a file of that name: the padded runner, or nothing."""
    if os.fspath(path).lower().endswith(".nbla"):
        if runner is not None:
            raise ValueError(f"a runner is for an executable, but '{os.fspath(path)}' names a model alone")
        return b""
    program = read_runner(OWN_RUNNER if runner is None else runner)
    return program + bytes(-len(program) % _ALIGNMENT)


def compiled_name(path: str | os.PathLike[str], runner: bytes) -> str:
    """Windows runs a program only if its name ends in .exe, so that is added, as compilers add it."""
    name = os.fspath(path)
    lacks_suffix = runner.startswith(b"MZ") and not name.lower().endswith(".exe")
    return f"{name}.exe" if lacks_suffix and not os.path.isdir(name) else name


def write_compiled(path: str | os.PathLike[str], runner: bytes, pieces: Sequence[memoryview]) -> None:
    path = compiled_name(path, runner)
    with atomic_write(path) as stream:
        stream.write(runner)
        stream.writelines(pieces)
        if runner:
            stream.write(_core.model_trailer(sum(piece.nbytes for piece in pieces)))
    if runner and os.path.isfile(path):
        mode = os.stat(path).st_mode
        os.chmod(path, mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
