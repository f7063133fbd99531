"""The file that a save fills before it takes the place of the real one.

On Linux it has no name until it is whole, so it vanishes if the process is killed. Elsewhere, and for the
moment before the rename, it is ``.nbla-NUMBER@HOST.tmp``. Its writer holds a lock on it, which ends with the
process. By that, a later save into the folder tells a leftover from the work of another saver.
On Windows only its age tells.

src/cpp/io/file.cpp keeps to the same names and locks.
"""

from __future__ import annotations

import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

from nbla.formats.windows import long_path, replace_open_file

if sys.platform != "win32":
    import fcntl

_START = ".nbla-"
# Some network file systems show a lock only on its own host, and some have none. There, only age tells.
_SECONDS_UNTIL_STALE = 24 * 60 * 60
# A large folder is not searched at every save, or filling it would take quadratic time.
_ENTRIES_PER_SAVE = 256

_saves_until_search: dict[str, int] = {}


def _own_ending() -> str:
    host = os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename
    return f"@{host}.tmp"


def _new_name(folder: str) -> str:
    return long_path(os.path.join(folder, f"{_START}{os.urandom(8).hex()}{_own_ending()}"))


def _is_stale(status: os.stat_result) -> bool:
    return time.time() - status.st_mtime > _SECONDS_UNTIL_STALE


def _is_leftover(path: str) -> bool:
    if sys.platform == "win32":
        return _is_stale(os.lstat(path))
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        has_content = bool(os.listdir(path) if stat.S_ISDIR(status.st_mode) else status.st_size)
        is_stale = _is_stale(status)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return is_stale and not isinstance(error, BlockingIOError)
        # An empty one may be so new that its writer has yet to lock it.
        return is_stale or (has_content and path.endswith(_own_ending()))
    finally:
        os.close(descriptor)


def remove_leftovers(folder: str) -> None:
    """Remove the temporary files and folders of killed saves."""
    wait = _saves_until_search.pop(folder, 0)
    if not wait:
        names = os.listdir(folder)
        for name in names:
            if name.startswith(_START) and name.endswith(".tmp"):
                path = long_path(os.path.join(folder, name))
                with suppress(OSError):
                    if _is_leftover(path):
                        (shutil.rmtree if os.path.isdir(path) else os.remove)(path)
        wait = len(names) // _ENTRIES_PER_SAVE + 1
    if wait > 1:
        _saves_until_search[folder] = wait - 1


def _open_unnamed(folder: str) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _give_name(descriptor: int, path: str) -> None:
    # os.link follows the link in /proc only if it has a src_dir_fd, which an absolute path then ignores.
    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)


def _without_links(path: str | os.PathLike[str]) -> str:
    if sys.platform == "win32" and not os.path.islink(long_path(path)):
        return long_path(os.path.abspath(path))  # Wine cannot resolve a long path.
    return long_path(os.path.realpath(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file, which is flushed to the disk and becomes ``path`` if the block succeeds."""
    destination = _without_links(path)  # A symbolic link stays one.
    folder = os.path.dirname(destination)
    temporary = _new_name(folder)
    with suppress(OSError):
        remove_leftovers(folder)
    unnamed = _open_unnamed(folder)
    try:
        with open(temporary, "x+b") if unnamed is None else open(unnamed, "r+b") as stream:
            if sys.platform != "win32":
                with suppress(OSError):
                    fcntl.flock(stream, fcntl.LOCK_EX)
                with suppress(OSError):
                    os.fchmod(stream.fileno(), stat.S_IMODE(os.stat(destination).st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if unnamed is not None:
                _give_name(unnamed, temporary)
            if sys.platform == "win32":
                stream.close()
                replace_open_file(temporary, destination, spare_name=_new_name(folder))
            else:
                os.replace(temporary, destination)
    except OSError as error:
        if error.errno is None or (error.filename and temporary not in (error.filename, error.filename2)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(temporary)


@contextmanager
def temporary_folder(within: str | os.PathLike[str]) -> Iterator[str]:
    """For a save of several files. It is named, locked and removed as a temporary file is."""
    path = _new_name(os.fspath(within))
    os.mkdir(path)
    with ExitStack() as held:
        if sys.platform != "win32":
            descriptor = os.open(path, os.O_RDONLY)
            held.callback(os.close, descriptor)
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        held.callback(shutil.rmtree, path, ignore_errors=True)
        yield path
