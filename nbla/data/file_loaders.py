"""Find the files that a data set names, and load each kind as an array."""

from __future__ import annotations

import errno
import io
import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import quote, urljoin

import numpy as np
from numpy.typing import NDArray

from nbla.data import audio as audio_utils
from nbla.data.download import download as download
from nbla.data.download import fetch
from nbla.data.download import get_data_home as get_data_home
from nbla.formats import FormatError, Target, describe, reading
from nbla.formats.table import decode_table, read_matrix
from nbla.formats.windows import long_path

Shape = Sequence[int] | None


class FileReader:
    """Opens a file, and the files named relative to it or within it, on disk or over HTTP."""

    def __init__(self, base_uri: str | os.PathLike[str]) -> None:
        self.uri = os.fspath(base_uri)
        if self.uri.startswith("s3://"):
            raise ValueError(f"nbla does not read from S3; copy {self.uri} to this machine first")
        self._remote = self.uri.startswith(("http://", "https://"))
        if not self._remote:
            path = os.path.abspath(self.uri)
            self._folder = path if os.path.isdir(path) else os.path.dirname(path)

    def locate(self, filename: str | None = None) -> str:
        """The path or address of a file. Backslashes count as slashes."""
        if filename is None:
            return self.uri
        name = filename.replace("\\", "/")
        if self._remote:
            return urljoin(self.uri, quote(name))
        # macOS and Windows spell accented letters differently.
        spellings = [name, filename, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))]
        paths = list(dict.fromkeys(os.path.join(self._folder, spelling) for spelling in spellings))
        return paths[0] if len(paths) == 1 else next(filter(os.path.exists, paths), paths[0])

    @contextmanager
    def open(
        self, filename: str | None = None, textmode: bool = False, encoding: str = "utf-8-sig"
    ) -> Iterator[IO[Any]]:
        """The file that `locate` finds, for a ``with`` block."""
        location = self.locate(filename)
        with _fetched(location) if self._remote else open(long_path(location), "rb") as stream:
            yield io.TextIOWrapper(stream, encoding, newline="") if textmode else stream

    def listdir(self) -> list[str]:
        """The names in the folder, sorted. A web server lists none."""
        return [] if self._remote else sorted(os.listdir(self.uri))


def _fetched(url: str) -> io.BytesIO:
    from urllib.error import HTTPError

    stream = io.BytesIO()
    stream.name = url
    try:
        fetch(url, stream)
    except HTTPError as error:
        if error.code != 404:
            raise
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    stream.seek(0)
    return stream


def load_image(file: Target, shape: Shape = None, normalize: bool = False) -> NDArray[Any]:
    """An image as (channels, height, width), resized to ``shape``.

    ``normalize`` scales 8 and 16 bits to [0, 1]. 32 bits have no full scale, and keep their values.
    """
    from nbla.data.images import imresize, read_pixels

    pixels = np.atleast_3d(read_pixels(file)).transpose(2, 0, 1)
    if shape is not None and tuple(shape) != pixels.shape:
        if len(shape) != 3 or shape[0] != len(pixels):
            raise ValueError(f"{describe(file)} has shape {pixels.shape}, which cannot be resized to {shape}")
        pixels = imresize(pixels, (shape[2], shape[1]), channel_first=True)
    return pixels * (1 / np.iinfo(pixels.dtype).max) if normalize and pixels.itemsize <= 2 else pixels


def _reshaped(file: Target, array: NDArray[Any], shape: Shape) -> NDArray[Any]:
    try:
        return array if shape is None else array.reshape(shape)
    except ValueError:
        raise ValueError(f"{describe(file)} has shape {array.shape}, which does not fit {shape}") from None


def load_csv(file: Target, shape: Shape = None, normalize: bool = False) -> NDArray[Any]:
    """A matrix of numbers without a header."""
    with reading(file) as stream:
        return _reshaped(file, read_matrix(decode_table(stream.read()).text), shape)


def load_npy(path: Target, shape: Shape = None, normalize: bool = False) -> NDArray[Any]:
    """The array as it was saved, reshaped to ``shape``. Pickled objects are refused."""
    with reading(path) as stream:
        try:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        except (ValueError, EOFError, MemoryError) as error:
            raise FormatError(str(error)) from None
    return _reshaped(path, array, shape)


def load_audio(file: Target, shape: Shape = None, normalize: bool = False) -> NDArray[Any]:
    """Sound as (samples, channels), resampled to ``shape``."""
    samples = audio_utils.auread(file)
    return samples if shape is None else audio_utils.auresize(samples, shape)


load_wav = load_audio

_load_functions: dict[str, Callable[..., NDArray[Any]]] = {
    **dict.fromkeys([".bmp", ".jpg", ".jpeg", ".png", ".gif", ".tif", ".tiff", ".webp"], load_image),
    ".csv": load_csv,
    ".npy": load_npy,
    **dict.fromkeys([".wav", ".flac", ".ogg", ".mp3"], load_audio),
}


def load(ext: str) -> Callable[..., NDArray[Any]]:
    """The function ``f(file, shape=None, normalize=False)`` that loads files with the suffix ``ext``."""
    if ext.lower() not in _load_functions:
        raise ValueError(f"files ending in {ext!r} cannot be loaded; known are {' '.join(_load_functions)}")
    return _load_functions[ext.lower()]


def is_loadable(name: str) -> bool:
    """Whether `load` knows the suffix of this file name."""
    return os.path.splitext(name)[1].lower() in _load_functions
