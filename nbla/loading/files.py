"""Model files of any format, ONNX included."""

from collections.abc import Iterable, Sequence
from typing import Any

from nbla.formats import Target, describe
from nbla.formats.model import ModelContent
from nbla.formats.model_files import read_model


def _read_onnx(target: Target) -> ModelContent:
    from nbla.onnx import _conversion  # It needs an extra.

    return _conversion.read(target)


def read_any_model(targets: Iterable[Target], extension: str | None = None) -> ModelContent:
    """What several files hold together. Where names meet, the later file wins."""
    return read_model(targets, extension, {".onnx": _read_onnx})


def read_files(
    files: Target | Sequence[Target],
    extension: str | None,
    without_arrays: bool = False,
    only_parameters: bool = False,
) -> tuple[ModelContent, str]:
    """The content of one file or several, and how a message refers to them."""
    targets: Any = files if isinstance(files, list | tuple) else [files]
    model = read_any_model(targets, extension)
    if without_arrays:
        model.parameters, model.states = {}, {}
    if only_parameters:
        model = ModelContent(parameters=model.parameters)
    return model, ", ".join(map(describe, targets))
