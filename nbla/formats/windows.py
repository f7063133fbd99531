"""Ways round what Windows forbids: long paths, and replacing a file that is open."""

from __future__ import annotations

import errno
import os
import sys
from contextlib import suppress

# MAX_PATH, less the room that a folder must leave for a short name.
_LONGEST_PLAIN_PATH = 247


def long_path(path: str | os.PathLike[str]) -> str:
    """The path in a form that may have any length, also where Windows is not set to allow that."""
    if sys.platform == "win32":
        full = os.path.abspath(os.fsdecode(path))
        if len(full) > _LONGEST_PLAIN_PATH and not full.startswith(("\\\\?\\", "\\\\.\\")):
            return "\\\\?\\UNC" + full[1:] if full.startswith("\\\\") else "\\\\?\\" + full
    return os.fspath(path)


def replace_open_file(source: str, destination: str, spare_name: str) -> None:
    """`os.replace`, also over a model that is loaded or a program that is running.

    Those can be renamed, though not replaced. So they move to ``spare_name``, and stay there while in use.
    """
    try:
        os.replace(source, destination)
        return
    except PermissionError:
        if not os.access(destination, os.W_OK):
            raise
    try:
        os.rename(destination, spare_name)
    except PermissionError:
        raise PermissionError(
            errno.EACCES, "It is open in a program that forbids replacing it", source
        ) from None
    try:
        os.rename(source, destination)
    except BaseException:
        with suppress(OSError):
            os.rename(spare_name, destination)
        raise
    with suppress(OSError):
        os.remove(spare_name)
