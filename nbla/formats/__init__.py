"""Files on disk. This module opens them; the others each know one format or one kind of content."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypeAlias, TypeVar

from nbla.formats.temporary import replacing
from nbla.formats.windows import long_path

_T = TypeVar("_T")

Target: TypeAlias = str | os.PathLike[str] | IO[Any]
"""A file name or a file object, which is binary unless the format is text."""

Message: TypeAlias = Any
"""A message of `nbla.utils.nnabla_pb2`, whose classes are made at run time."""


class FormatError(ValueError):
    """A file's content is damaged, or is not what its name promises."""


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put ``culprit`` in front of the message of an error in the block."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{culprit}: {error}") from error.__cause__
    except RuntimeError as error:
        raise RuntimeError(f"{culprit}: {error}") from error
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{culprit}: {error}") from error


def _name(target: Target) -> str | None:
    if isinstance(target, str | os.PathLike):
        return os.fsdecode(target)
    if not hasattr(target, "read") and not hasattr(target, "write"):
        raise TypeError(f"expected a file name or a file object, got {type(target).__name__}")
    name = getattr(target, "name", None)
    return name if isinstance(name, str) else None


def _in_text_mode(target: Target, is_text: bool) -> bool:
    """Raises unless the mode suits the format. Wrappers, such as those of tempfile, are no TextIOBase."""
    if hasattr(target, "encoding") and not is_text:
        raise TypeError(
            "the file object is in text mode, but the format is binary; open it with 'rb' or 'wb'"
        )
    return hasattr(target, "encoding")


def describe(target: Target) -> str:
    """How a message refers to a file."""
    name = _name(target)
    return "the file object" if name is None else f"'{name}'"


def choose_suffix(target: Target, extension: str | None, known: Collection[str]) -> str:
    """The one of ``known`` that the file's name ends in, or else, for a file object, ``extension``."""
    suffix = os.path.splitext(_name(target) or "")[1].lower()
    if suffix in known:
        return suffix
    choices = ", ".join(known)
    if isinstance(target, str | os.PathLike):
        raise ValueError(f"cannot tell the format of {describe(target)}: the suffix must be one of {choices}")
    if extension is None or extension.lower() not in known:
        raise ValueError(
            f"cannot tell the format of {describe(target)}: extension= must be one of {choices}, "
            f"got {extension!r}"
        )
    return extension.lower()


@contextmanager
def reading(target: Target, is_text: bool = False) -> Iterator[IO[bytes]]:
    """A seekable stream over the whole file. A `FormatError` in the block gains the file's name."""
    try:
        if isinstance(target, str | os.PathLike):
            with open(long_path(target), "rb") as stream:
                yield stream
        elif _in_text_mode(target, is_text):
            if target.seekable():
                target.seek(0)
            yield io.BytesIO(target.read().encode())
        elif target.seekable():
            target.seek(0)
            yield target
        else:
            yield io.BytesIO(target.read())
    except FormatError as error:
        raise FormatError(f"cannot load {describe(target)}: {error}") from error.__cause__


@contextmanager
def atomic_write(target: Target, is_text: bool = False) -> Iterator[IO[bytes]]:
    """A seekable, readable stream whose content reaches ``target`` only if the block succeeds.

    A named file is written beside its destination, flushed to the disk and renamed, so an earlier
    version survives an error, a full disk or the death of the process.
    """
    if not isinstance(target, str | os.PathLike):
        buffer, as_text = io.BytesIO(), _in_text_mode(target, is_text)
        yield buffer
        target.write(buffer.getvalue().decode() if as_text else buffer.getvalue())
        return
    if os.path.exists(target) and not os.path.isfile(target):  # A pipe or a device must not be replaced.
        with open(target, "wb") as device, atomic_write(device) as buffered:
            yield buffered
        return
    with replacing(target) as stream:
        yield stream


def find(entries: Mapping[str, _T], name: str, kind: str) -> _T:
    """The entry ``name``, or else an error that lists the others. ``kind`` says what they are."""
    if name not in entries:
        raise FormatError(f"there is no {kind} named {name!r}; the choice is {list(entries)[:20]}")
    return entries[name]
