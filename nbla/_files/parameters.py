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
ARRAY_FORMATS = {".h5": "nbla._files.h5", ".safetensors": "nbla._files.safetensors"}
"""The formats that hold nothing but parameters."""
MODEL_SUFFIXES = (".nnp", ".nntxt", ".prototxt", ".protobuf")
SUFFIXES = (*ARRAY_FORMATS, *MODEL_SUFFIXES)


def array_format(suffix: str) -> ParameterFormat:
    return cast(ParameterFormat, importlib.import_module(ARRAY_FORMATS[suffix]))


def read_parameters(target: Target, extension: str | None) -> list[StoredParameter]:
    """All the parameters of a file, in the order they were saved in."""
    suffix = choose_suffix(target, extension, SUFFIXES)
    if suffix in MODEL_SUFFIXES:
        from nbla._files.model import read_model

        return list(read_model([target], suffix).parameters.values())
    with reading(target) as stream:
        return array_format(suffix).read_parameters(stream)


def write_parameters(target: Target, extension: str | None, parameters: Sequence[StoredParameter]) -> None:
    suffix = choose_suffix(target, extension, SUFFIXES)
    if suffix in MODEL_SUFFIXES:
        from nbla._files.model import Model, write_model

        write_model(target, suffix, Model(parameters={parameter.name: parameter for parameter in parameters}))
        return
    with atomic_write(target) as stream:
        array_format(suffix).write_parameters(stream, parameters)
