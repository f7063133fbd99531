"""The prebuilt program that runs the model joined to it: our own, or that of another platform's wheel."""

from __future__ import annotations

import hashlib
import io
import os
import re
import sys
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import IO

from nbla.formats import FormatError, reading

_IN_WHEEL = "nbla/bin/nbla-runner"
_IN_WINDOWS_WHEEL = f"{_IN_WHEEL}.exe"
OWN_RUNNER = Path(__file__).parents[2] / (_IN_WINDOWS_WHEEL if sys.platform == "win32" else _IN_WHEEL)

_PIECE_BYTES, _MOST_PIECES = 1 << 20, 1024
# src/cpp/cli/runner/seal.cmake writes it.
_SEAL = re.compile(rb"nbla-runner format=(?P<format>\d{1,9}) sha256=(?P<hash>[0-9a-f]{64})\Z")


def _read_within_limit(stream: IO[bytes]) -> bytes:
    """In pieces, since one read would ask for the whole limit, which Windows commits."""
    return b"".join(islice(iter(lambda: stream.read(_PIECE_BYTES), b""), _MOST_PIECES))


def _from_wheel(content: bytes) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as wheel:
            is_for_windows = _IN_WINDOWS_WHEEL in wheel.namelist()
            with wheel.open(_IN_WINDOWS_WHEEL if is_for_windows else _IN_WHEEL) as member:
                return _read_within_limit(member)
    except KeyError:
        raise FormatError(f"it is not a wheel of nbla, since it has no {_IN_WHEEL}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise FormatError(f"the wheel is damaged: {error}") from error


def _checked_format(program: bytes) -> int:
    """The version of the .nbla format that a whole runner reads."""
    seal = _SEAL.search(program)
    if not seal:
        raise FormatError(
            "it does not end as nbla's runner does: it is another file, cut short, stripped, or from nbla 0.1"
        )
    if hashlib.sha256(program[: seal.start()]).hexdigest().encode() != seal["hash"]:
        raise FormatError("the runner is damaged: its checksum is wrong")
    return int(seal["format"])


def read_runner(path: str | os.PathLike[str]) -> bytes:
    """The runner in a file or a wheel, if it is whole and reads the format that this nbla writes."""
    with reading(path) as stream:
        content = _read_within_limit(stream)
        program = _from_wheel(content) if content.startswith(b"PK") else content
        version = _checked_format(program)
        own_version = version if path == OWN_RUNNER else _checked_format(read_runner(OWN_RUNNER))
        if version != own_version:
            raise FormatError(
                f"the runner is for version {version} of the .nbla format, but this nbla writes version "
                f"{own_version}. Take it from a wheel of the same release"
            )
        return program
