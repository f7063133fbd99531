"""Parameters to and from a file, in the format that its suffix names."""

from __future__ import annotations

from collections.abc import Sequence

from nbla.formats import Target, atomic_write, choose_suffix, reading
from nbla.formats.stored import StoredParameter
from nbla.formats.suffixes import MODEL_SUFFIXES, SUFFIXES, array_format


def read_parameters(target: Target, extension: str | None) -> list[StoredParameter]:
    """All the parameters of a file, in the order they were saved in."""
    suffix = choose_suffix(target, extension, SUFFIXES)
    if suffix in MODEL_SUFFIXES:
        from nbla.formats.model_files import read_model

        return list(read_model([target], suffix).parameters.values())
    with reading(target) as stream:
        return array_format(suffix).read_parameters(stream)


def write_parameters(target: Target, extension: str | None, parameters: Sequence[StoredParameter]) -> None:
    suffix = choose_suffix(target, extension, SUFFIXES)
    if suffix in MODEL_SUFFIXES:
        from nbla.formats.model import ModelContent
        from nbla.formats.model_files import write_model

        write_model(
            target, suffix, ModelContent(parameters={parameter.name: parameter for parameter in parameters})
        )
        return
    with atomic_write(target) as stream:
        array_format(suffix).write_parameters(stream, parameters)
