"""The typical inputs that ``compile --samples`` names."""

from __future__ import annotations

import os
import zipfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla import deploy
from nbla.formats import Message, find

_MOST_SAMPLES = 1000  # of a data set, spread evenly over it


def _read_arrays(path: str, names: list[str]) -> dict[str, NDArray[Any]]:
    try:
        content = np.load(path)
        if not isinstance(content, np.ndarray):
            with content:
                return {name: find(content, name, "array") for name in names}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"'{path}': {error}") from None
    if len(names) != 1:
        raise ValueError(f"the model has the inputs {names}, so its samples must be in an .npz file")
    return {names[0]: content}


def _read_data_set(path: str, inputs: list[deploy.Port], executor: Message | None) -> dict[str, NDArray[Any]]:
    """As ``forward`` would feed them."""
    from nbla.cli._datasets import open_source
    from nbla.data.source import read_at, stack

    columns = {entry.variable_name: entry.data_name for entry in executor.data_variable} if executor else {}
    source = open_source(path, not (executor and executor.no_image_normalization))
    positions = np.linspace(0, source.size - 1, min(source.size, _MOST_SAMPLES)).round().astype(int).tolist()
    stacked = stack([read_at(source, position) for position in positions], source.variables)
    arrays = dict(zip(source.variables, stacked, strict=True))
    samples = {}
    for x in inputs:
        array = samples[x.name] = find(arrays, columns.get(x.name) or x.name, "variable in the samples")
        sizes = [size for size in x.shape[1:] if isinstance(size, int)]
        if array.ndim <= 2 and len(sizes) == len(x.shape[1:]) and array[0].size == np.prod(sizes):
            samples[x.name] = array.reshape(-1, *sizes)
    return samples


def read_samples(path: str, inputs: list[deploy.Port], executor: Message | None) -> dict[str, NDArray[Any]]:
    """For each input, its samples along axis 0."""
    if os.path.splitext(path)[1].lower() in (".npy", ".npz"):
        return _read_arrays(path, [x.name for x in inputs])
    return _read_data_set(path, inputs, executor)


def as_requests(
    samples: dict[str, NDArray[Any]], inputs: list[deploy.Port], batch_size: int
) -> list[dict[str, NDArray[Any]]]:
    """The inputs of each run. An array with an axis more than its input has a whole input in each entry."""

    def pieces(x: deploy.Port) -> list[NDArray[Any]]:
        array = samples[x.name]
        if array.ndim != len(x.shape):
            return list(array) if array.ndim else [array]
        if not x.shape:
            return [array]
        size = max(x.shape[0] if isinstance(x.shape[0], int) else batch_size, 1)
        return [array[start : start + size] for start in range(0, len(array) - size + 1, size)]

    columns = {x.name: pieces(x) for x in inputs}
    counts = {name: len(column) for name, column in columns.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise ValueError(f"--samples must fill as many runs for each input, and at least one, got {counts}")
    return [dict(zip(columns, arrays, strict=True)) for arrays in zip(*columns.values(), strict=True)]
