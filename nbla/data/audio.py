"""Read, write and resample sound as NumPy arrays of shape (samples, channels)."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nbla._core import as_integers
from nbla.base.extras import import_extra
from nbla.data.intensity import rescale, stretch
from nbla.formats import FormatError, Target, atomic_write, choose_suffix, reading

_RAW_ENCODINGS = {1: "PCM_S8", 2: "PCM_16", 3: "PCM_24", 4: "PCM_32"}
_LOSSY = ("VORBIS", "OPUS", "MPEG_LAYER_I", "MPEG_LAYER_II", "MPEG_LAYER_III")
_READ_TYPES = {
    **dict.fromkeys(["PCM_24", "PCM_32", "ALAC_20", "ALAC_24", "ALAC_32", "DWVW_24"], "int32"),
    **dict.fromkeys(["FLOAT", *_LOSSY], "float32"),
    "DOUBLE": "float64",
}
_BLOCK_FRAMES = 2**16  # The Vorbis encoder puts what it is given on the stack.
_ENCODINGS = {
    "uint8": "PCM_U8",
    "int16": "PCM_16",
    "int32": "PCM_32",
    "float32": "FLOAT",
    "float64": "DOUBLE",
}


def _soundfile() -> Any:
    return import_extra("soundfile", "audio", "reading or writing sound")


def get_available_backends() -> list[str]:
    """``["soundfile"]`` if that library is installed, or else an empty list."""
    try:
        _soundfile()
    except ModuleNotFoundError:
        return []
    return ["soundfile"]


def get_backend() -> str:
    """Always ``"soundfile"``."""
    return "soundfile"


def set_backend(backend: str) -> None:
    """Accept ``"soundfile"``, and ``"pydub"``, which soundfile stands in for."""
    if backend not in ("soundfile", "pydub"):
        raise ValueError(f"there is no audio backend {backend!r}; use 'soundfile'")


def _raw_options(layout: Mapping[str, int]) -> dict[str, Any]:
    if not {"channels", "frame_rate"} <= set(layout) or layout.get("sample_width") not in _RAW_ENCODINGS:
        raise ValueError(
            f"auread: raw_format_param needs sample_width (1 to 4), channels and frame_rate, got {layout}"
        )
    return {
        "format": "RAW",
        "subtype": _RAW_ENCODINGS[layout["sample_width"]],
        "channels": layout["channels"],
        "samplerate": layout["frame_rate"],
    }


def auread(
    path: Target,
    channel_first: bool = False,
    raw_format_param: Mapping[str, int] | None = None,
    **kwargs: Any,
) -> NDArray[Any]:
    """The samples in the file's own type: uint8, int16, int32 or a float. Compressed sound is int16.

    Args:
        raw_format_param: ``sample_width`` in bytes, ``channels`` and ``frame_rate`` of a headerless file.
    """
    soundfile = _soundfile()
    options = {} if raw_format_param is None else _raw_options(raw_format_param)
    with reading(path) as stream:
        try:
            with soundfile.SoundFile(io.BytesIO(stream.read()), **options) as sound:
                encoding = sound.subtype
                samples: NDArray[Any] = sound.read(dtype=_READ_TYPES.get(encoding, "int16"), always_2d=True)
        except soundfile.LibsndfileError as error:
            raise FormatError(error.error_string) from None
    if encoding in _LOSSY:  # Decoding overshoots the full scale, and libsndfile's integers would wrap round.
        samples = (samples * 2**15).round().clip(-(2**15), 2**15 - 1).astype(np.int16)
    elif encoding == "PCM_U8":
        samples = ((samples >> 8) + 128).astype(np.uint8)
    elif encoding == "PCM_S8":
        samples = (samples >> 8).astype(np.int8)
    return samples.T if channel_first else samples


def _samples_first(caller: str, audio: ArrayLike, channel_first: bool) -> NDArray[Any]:
    samples = np.asarray(audio)
    if samples.ndim not in (1, 2) or not samples.size:
        raise ValueError(f"{caller}: sound has 1 or 2 axes, none of them empty, got shape {samples.shape}")
    if samples.ndim == 1:
        return samples[:, None]
    return samples.T if channel_first else samples


def _as_exact_integers(samples: NDArray[Any], audio_format: str) -> tuple[NDArray[np.int32], str]:
    """For a format without the samples' type: them as int32, and its narrowest encoding that holds them."""
    full_scale = 1 if samples.dtype.kind == "f" else 2 ** (8 * samples.itemsize - 1)
    scaled = samples.astype(np.float64) * (2**31 / full_scale)
    if ((scaled >= -(2**31)) & (scaled < 2**31)).all():
        for bits in (16, 24, 32):
            if (
                _soundfile().check_format(audio_format, f"PCM_{bits}")
                and not (scaled % 2 ** (32 - bits)).any()
            ):
                return scaled.astype(np.int32), f"PCM_{bits}"
    raise ValueError(
        f"ausave: {audio_format} cannot hold these {samples.dtype} samples exactly; "
        "convert them to int16, or use .wav"
    )


def ausave(
    path: Target, audio_arr: ArrayLike, channel_first: bool = False, frame_rate: int = 48000, **kwargs: Any
) -> None:
    """Write sound in the format that the suffix names, or to a file object as WAV. Floats span [-1, 1].

    Samples that the format would round are refused, unless it is a lossy one: Ogg or MP3.
    """
    soundfile = _soundfile()
    samples = _samples_first("ausave", audio_arr, channel_first)
    suffixes = [f".{name.lower()}" for name in soundfile.available_formats()]
    audio_format = choose_suffix(path, ".wav", suffixes)[1:].upper()
    encoding = _ENCODINGS.get("uint8" if samples.dtype == np.int8 else samples.dtype.name)
    if encoding is None:
        raise ValueError(
            f"ausave: the type must be int8 or one of {', '.join(_ENCODINGS)}, got {samples.dtype}"
        )
    if samples.itemsize == 1:
        samples = (samples.astype(np.int16) - (128 if samples.dtype == np.uint8 else 0)) << 8
    if not soundfile.check_format(audio_format, encoding):
        encoding = soundfile.default_subtype(audio_format)
        if encoding not in _LOSSY:
            samples, encoding = _as_exact_integers(samples, audio_format)
    encoded = io.BytesIO()
    try:
        with soundfile.SoundFile(
            encoded, "w", frame_rate, samples.shape[1], encoding, format=audio_format
        ) as sound:
            for start in range(0, len(samples), _BLOCK_FRAMES):
                sound.write(samples[start : start + _BLOCK_FRAMES])
    except soundfile.LibsndfileError as error:
        name = os.fspath(path) if isinstance(path, str | os.PathLike) else "the file object"
        raise ValueError(
            f"ausave: cannot write {samples.shape[1]} channels at {frame_rate} Hz to {name}: "
            f"{error.error_string} (channel_first is {channel_first})"
        ) from None
    with atomic_write(path) as stream:
        stream.write(encoded.getbuffer())


auload = auread
auwrite = ausave


def auresize(
    audio_arr: ArrayLike, size: Sequence[int], channel_first: bool = False, **kwargs: Any
) -> NDArray[Any]:
    """Resample linearly to the shape ``size``. Channels can be mixed down to one, or copied from one."""
    samples = _samples_first("auresize", audio_arr, channel_first)
    size = as_integers(size, "auresize: size")
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"auresize: size must be the result's shape, with 2 axes, got {size}")
    length, channels = size[::-1] if channel_first else size
    if channels != samples.shape[1] and 1 not in (channels, samples.shape[1]):
        raise ValueError(f"auresize: cannot turn {samples.shape[1]} channels into {channels}")
    tracks = [samples.mean(axis=1)] * channels if channels != samples.shape[1] else list(samples.T)
    times = np.linspace(0, len(samples) - 1, length)
    result = np.stack([np.interp(times, np.arange(len(samples)), track) for track in tracks])
    result = (result if samples.dtype.kind == "f" else result.round()).astype(samples.dtype)
    return result if channel_first else result.T


def rescale_intensity(
    audio_arr: ArrayLike,
    input_low: float = 0,
    input_high: float = 255,
    output_low: float = 0,
    output_high: float = 255,
    output_type: DTypeLike | None = None,
) -> NDArray[Any]:
    """Map the input range linearly onto the output range. The type stays, unless one is given."""
    return rescale(audio_arr, (input_low, input_high), (output_low, output_high), output_type)


def minmax_auto_scale(audio_arr: ArrayLike, out_datatype: DTypeLike) -> NDArray[Any]:
    """Stretch the sound over the whole range of an integer type."""
    return stretch(audio_arr, out_datatype)
