"""Models for inference that need no Python: .nbla files, and executables with one inside."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla import _core
from nbla._core import Variable
from nbla.formats import Target, reading
from nbla.formats.compiled import write_compiled
from nbla.graph.auto_forward import auto_forward

__all__ = ["BatchSizeError", "Model", "Port", "load", "save"]

Build: TypeAlias = Callable[[int], tuple[Mapping[str, Variable], Mapping[str, Variable]]]
"""Builds a graph for a batch size, and gives its inputs and its outputs by name."""

# Two sizes that are unlikely to equal another in the graph give the line that each argument follows.
# The large one and all the small ones check it.
_TRIAL_SIZES = (29, 31, 256, 1, 2, 3, 4, 5, 6, 7, 8)

_OPEN_SIZES = {-1: "N", -2: None}


class BatchSizeError(ValueError):
    """A graph cannot be saved for every batch size."""


def _built(build: Build, size: int) -> tuple[Mapping[str, Variable], Mapping[str, Variable]]:
    with auto_forward(False):
        built = build(size)
    if not (isinstance(built, Sequence) and len(built) == 2 and all(isinstance(x, Mapping) for x in built)):
        raise TypeError("build must return two dictionaries of Variables: the inputs and the outputs")
    return built


@contextmanager
def _blaming_batch_size() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        raise BatchSizeError(f"the model does not work for every batch size: {error}") from error


def _pieces_for_any_batch(build: Build) -> list[memoryview]:
    draft, (first, *others) = _core.ModelDraft(), _TRIAL_SIZES
    with _blaming_batch_size():
        built = build(first)
    draft.add(first, *built)  # What fails here would fail for any size.
    with _blaming_batch_size():
        for size in others:
            draft.add(size, *build(size))
        draft.free_batch_size()
        return draft.pieces()


def _pieces_for(build: Build, batch_size: int | Iterable[int]) -> list[memoryview]:
    sizes = sorted(set(batch_size)) if isinstance(batch_size, Iterable) else [batch_size]
    if not sizes or sizes[0] < 1:
        raise ValueError(f"batch_size must be one or more positive numbers, got {batch_size}")
    draft = _core.ModelDraft()
    for size in sizes:
        draft.add(size, *build(size))
    return draft.pieces()


def save(path: str | os.PathLike[str], build: Build, batch_size: int | Iterable[int] | None = None) -> None:
    """Write a .nbla file; or, if ``path`` has another suffix or none, an executable.

    Args:
        build: Called as ``inputs, outputs = build(batch_size)`` for several sizes. Both are dictionaries of
            Variables by name. An input takes the dtype of its data. All other leaves are saved with their
            present values.
        batch_size: The size or sizes that the model is to take. By default it takes any, or
            `BatchSizeError` says why it cannot.
    """
    outputs: list[Variable] = []

    def watched(size: int) -> tuple[Mapping[str, Variable], Mapping[str, Variable]]:
        built = _built(build, size)
        outputs[:] = built[1].values()
        return built

    pieces = _pieces_for_any_batch(watched) if batch_size is None else _pieces_for(watched, batch_size)
    write_compiled(path, pieces)
    from nbla.networks.training_mode import (
        warn_of_training_mode,  # Running a model needs none of its imports.
    )

    warn_of_training_mode("The compiled model", outputs)


class Port(NamedTuple):
    """An input or output of a `Model`."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...]
    """It has ``"N"`` for the batch size, and None for a size that only a run tells."""


def _as_input(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"the input {name!r} must hold booleans, integers or floats, got {array.dtype}")
    dtype = np.float64 if array.dtype.itemsize > 8 else array.dtype.newbyteorder("=")
    return np.require(array, dtype, ["C", "A"])


class Model:
    """A model that `load` has opened. Calls from several threads take turns."""

    def __init__(self, session: _core.ModelSession) -> None:
        self._session = session
        self._lock = threading.Lock()
        self.inputs, self.outputs = (
            tuple(
                Port(name, dtype, tuple(_OPEN_SIZES.get(n, n) for n in shape)) for name, dtype, shape in ports
            )
            for ports in session.ports()
        )

    def __call__(self, /, *inputs: ArrayLike, **named: ArrayLike) -> Any:
        """Run on NumPy arrays, given in order or by name. Several outputs come as a tuple."""
        names = [port.name for port in self.inputs]
        if len(inputs) > len(names) or named.keys() != set(names[len(inputs) :]):
            raise TypeError(f"the model takes the inputs {names}, got {len(inputs)} and then {list(named)}")
        given = dict(zip(names, inputs, strict=False)) | named
        arrays = [_as_input(name, given[name]) for name in names]
        with self._lock:
            outputs = self._session.run(arrays)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


def load(file: Target) -> Model:
    """Open a .nbla file, or the model in an executable, and check all of it."""
    with reading(file) as stream:
        if isinstance(file, str | os.PathLike):
            name = os.fsdecode(file).encode(errors="backslashreplace").decode()
            return Model(_core.ModelSession(os.fsencode(file), name, None))
        return Model(_core.ModelSession(None, "", stream.read()))
