"""Which formats there are."""

from collections.abc import Sequence
from typing import IO, Protocol

from nbla.formats.stored import StoredParameter


class ParameterFormat(Protocol):
    """What the module of a format defines. A reader raises `FormatError` for content it cannot take."""

    def read_parameters(self, stream: IO[bytes]) -> list[StoredParameter]: ...

    def write_parameters(self, stream: IO[bytes], parameters: Sequence[StoredParameter]) -> None: ...


ARRAY_SUFFIXES = (".h5", ".safetensors")
"""The formats that hold nothing but parameters."""
TEXT_SUFFIXES = (".nntxt", ".prototxt")
MODEL_SUFFIXES = (".nnp", *TEXT_SUFFIXES, ".protobuf")
SUFFIXES = (*ARRAY_SUFFIXES, *MODEL_SUFFIXES)


def array_format(suffix: str) -> ParameterFormat:
    """The module for one of `ARRAY_SUFFIXES`. Each loads a large library, so it is imported on first use."""
    if suffix == ".h5":
        from nbla.formats import h5

        return h5
    from nbla.formats import safetensors

    return safetensors
