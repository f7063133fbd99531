"""Parameters to and from a file, in the format that its suffix names."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import IO, Any, NamedTuple, Protocol, cast

from numpy.typing import NDArray

from nbla._files import Target, atomic_write, choose_suffix, reading


class StoredParameter(NamedTuple):
    name: str
    values: NDArray[Any]
    need_grad: bool


class ParameterFormat(Protocol):
    """What the module of a format defines. A reader raises `FormatError` for content it cannot take."""

    def read_parameters(self, stream: IO[bytes]) -> list[StoredParameter]: ...

    def write_parameters(self, stream: IO[bytes], parameters: Sequence[StoredParameter]) -> None: ...


# Modules are named, not imported, because each one loads a large library.
FORMATS = {".h5": "nbla._files.h5"}


def _format_of(target: Target, extension: str | None) -> ParameterFormat:
    return cast(ParameterFormat, importlib.import_module(FORMATS[choose_suffix(target, extension, FORMATS)]))


def read_parameters(target: Target, extension: str | None) -> list[StoredParameter]:
    """All the parameters of a file, in the order they were saved in."""
    file_format = _format_of(target, extension)
    with reading(target) as stream:
        return file_format.read_parameters(stream)


def write_parameters(target: Target, extension: str | None, parameters: Sequence[StoredParameter]) -> None:
    file_format = _format_of(target, extension)
    with atomic_write(target) as stream:
        file_format.write_parameters(stream, parameters)
