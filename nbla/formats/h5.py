"""HDF5 files. A parameter is a dataset at the path of its name, with attributes need_grad and index."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbla.formats import FormatError
from nbla.formats.stored import StoredParameter

# A header can declare any size at all. Deflate cannot shrink data by more than about 1030 to 1.
MAX_EXPANSION = 1100


def _datasets(file: h5py.File, file_size: int) -> dict[str, h5py.Dataset]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise FormatError(f"{name!r} is a link, and links are not followed")
    datasets = {name: item for name in links if isinstance(item := file[name], h5py.Dataset)}
    for name, dataset in datasets.items():
        if dataset.external or dataset.is_virtual:
            raise FormatError(f"{name!r} keeps its values in another file")
        if dataset.shape is None or dataset.dtype.kind not in "biuf" or dataset.dtype.itemsize > 8:
            raise FormatError(f"{name!r} is not an array of real numbers (its type is {dataset.dtype})")
    declared = sum(dataset.nbytes for dataset in datasets.values())
    if declared > MAX_EXPANSION * file_size:
        raise FormatError(f"it declares {declared} bytes of values, but is only {file_size} bytes long")
    return datasets


@contextmanager
def open_datasets(stream: IO[bytes]) -> Iterator[dict[str, h5py.Dataset]]:
    """A file's datasets by path, all of them numeric and stored in the file itself."""
    file_size = stream.seek(0, os.SEEK_END)
    if file_size == 0:
        raise FormatError("the file is empty")
    try:
        with h5py.File(stream, "r") as file:
            yield _datasets(file, file_size)
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # h5py reports damage as anything from KeyError to SystemError.
        raise FormatError(f"it is damaged or not an HDF5 file ({error})") from error


def read_array(dataset: h5py.Dataset) -> NDArray[Any]:
    """A dataset's values in this machine's byte order."""
    return np.asarray(dataset[...], dataset.dtype.newbyteorder("="))


def read_parameters(stream: IO[bytes]) -> list[StoredParameter]:
    with open_datasets(stream) as datasets:
        for name, dataset in datasets.items():
            if "need_grad" not in dataset.attrs:
                raise FormatError(f"it is not a parameter file: {name!r} has no need_grad attribute")
        # The oldest files have no index, and load in the order of their names.
        ordered = sorted(datasets.items(), key=lambda item: int(item[1].attrs.get("index", 0)))
        return [
            StoredParameter(name, read_array(dataset), bool(dataset.attrs["need_grad"]))
            for name, dataset in ordered
        ]


@contextmanager
def new_file(stream: IO[bytes], track_order: bool = False) -> Iterator[h5py.File]:
    """It is made in memory and then written, since a write that fails leaves h5py broken, or crashes it."""
    content = io.BytesIO()
    with h5py.File(content, "w", track_order=track_order) as file:
        yield file
    stream.write(content.getbuffer())


def create_dataset(file: h5py.File, name: str, values: ArrayLike) -> h5py.Dataset:
    if "\0" in name or "." in name.split("/") or name.endswith("/") or not name:
        raise ValueError(f"HDF5 cannot hold a parameter named {name!r}")
    try:
        return file.create_dataset(name, data=values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot save parameter {name!r}: {error}") from error


def write_parameters(stream: IO[bytes], parameters: Sequence[StoredParameter]) -> None:
    with new_file(stream) as file:
        for index, (name, values, need_grad) in enumerate(parameters):
            dataset = create_dataset(file, name, values)
            dataset.attrs["need_grad"] = need_grad
            dataset.attrs["index"] = index
