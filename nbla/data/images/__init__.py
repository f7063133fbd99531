"""Read, write and resize images as NumPy arrays. Sizes are (width, height)."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from nbla.base.iterables import rereadable
from nbla.data.images.backend_manager import get_available_backends, get_backend, set_backend
from nbla.data.intensity import rescale, stretch
from nbla.formats import FormatError, Target, atomic_write, describe, reading

__all__ = [
    "get_available_backends",
    "get_backend",
    "imload",
    "imread",
    "imresize",
    "imsave",
    "imwrite",
    "minmax_auto_scale",
    "rescale_pixel_intensity",
    "set_backend",
]

_FILTERS = {resampling.name.lower(): resampling for resampling in Image.Resampling}
_SAMPLE_FORMAT, _SIGNED = 339, 2  # A tag of TIFF, and one of its values.
_SIXTEEN_BIT_FORMATS = ("PNG", "TIFF", "PPM", "JPEG2000")


@contextmanager
def _opened(path: Target) -> Iterator[Image.Image]:
    with reading(path) as stream:
        try:
            # Pillow would hand an EPS file, which is a program, to Ghostscript.
            if stream.read(4) in (b"%!PS", b"\xc5\xd0\xd3\xc6"):
                raise UnidentifiedImageError
            with Image.open(stream) as image:
                yield image
        except UnidentifiedImageError:
            raise FormatError("it is empty, or not an image in a known format") from None
        except (OSError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
            raise FormatError(str(error)) from error


def _turn_upright(image: Image.Image) -> None:
    image.load()
    image.getexif()
    image.info.pop("exif", None)  # Pillow would write the block anew, which fails on some cameras' tags.
    ImageOps.exif_transpose(image, in_place=True)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _deep_pixels(image: Image.Image) -> NDArray[Any]:
    """Grey of more than 8 bits. Pillow's mode I is int32, whatever the file holds."""
    pixels = np.array(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return pixels.astype(np.uint16)
    tags = getattr(image, "tag_v2", None)
    if image.mode == "I" and tags is not None and _SIGNED not in tags.get(_SAMPLE_FORMAT, ()):
        return pixels.view(np.uint32)
    return pixels


def _pixels(image: Image.Image) -> NDArray[Any]:
    """The channels that the file has, at its own depth, with a palette or ink turned into RGB."""
    if _is_deep(image):
        return _deep_pixels(image)
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.array(image)


def read_pixels(path: Target) -> NDArray[Any]:
    """The upright image as uint8, or in its own type if it is grey of more bits."""
    with _opened(path) as image:
        _turn_upright(image)
        return _pixels(image)


def _as_depth(grey: NDArray[Any], as_uint16: bool) -> NDArray[Any]:
    """16 bits have a full scale, and can be made 8. Other types have none, and keep their values."""
    if not as_uint16:
        return (grey >> 8).astype(np.uint8) if grey.dtype == np.uint16 else grey
    if not np.array_equal(grey, grey.clip(0, 65535).round()):
        raise FormatError(f"uint16 cannot hold its {grey.dtype} pixels; read it without as_uint16")
    return grey.astype(np.uint16)


def _spread(grey: NDArray[Any], channels: int, opaque: bool) -> NDArray[Any]:
    if channels <= 0:
        return grey
    pixels = np.repeat(grey[..., None], channels, axis=-1)
    if opaque:
        pixels[..., 3:] = 1 if grey.dtype.kind == "f" else np.iinfo(grey.dtype).max
    return pixels


def imread(
    path: Target,
    grayscale: bool = False,
    size: Sequence[int] | None = None,
    interpolate: str = "bilinear",
    channel_first: bool = False,
    as_uint16: bool = False,
    num_channels: int = -1,
    **kwargs: Any,
) -> NDArray[Any]:
    """An image as (height, width, channels), or as (height, width) if it is grey.

    It is turned as its EXIF data says. Transparency that the result has no channel for is laid on white.
    The type is uint8, but a 32-bit image keeps its type and values.

    Args:
        as_uint16: Return uint16 and keep the depth of a 16-bit grey image, rather than its upper 8 bits.
        num_channels: 3 or 4 converts to RGB or RGBA. With ``grayscale``, 1, 3 or 4 repeats the grey.
        **kwargs: ``return_palette_indices=True`` gives a palette image's indices instead of its colours.
    """
    allowed = (-1, 0, 1, 3, 4) if grayscale else (-1, 3, 4)
    if num_channels not in allowed:
        raise ValueError(
            f"imread: with grayscale={grayscale}, num_channels must be one of {allowed}, got {num_channels}"
        )
    with _opened(path) as image:
        if (
            as_uint16
            and not _is_deep(image)
            and any(";16" in str(tile[3]) for tile in getattr(image, "tile", ()))
        ):
            raise FormatError("it has 16-bit colour, of which Pillow reads only the upper 8 bits")
        _turn_upright(image)
        if kwargs.get("return_palette_indices") and image.mode == "P":
            pixels, interpolate = np.array(image), "nearest"
        elif _is_deep(image):
            pixels = _spread(_as_depth(_deep_pixels(image), as_uint16), num_channels, not grayscale)
        elif grayscale:
            pixels = _spread(np.array(_on_white(image).convert("L")), num_channels, opaque=False)
        elif num_channels > 0:
            pixels = np.array(_on_white(image).convert("RGB") if num_channels == 3 else image.convert("RGBA"))
        else:
            pixels = _pixels(image)
    if size is not None:
        pixels = imresize(pixels, size, interpolate)
    if as_uint16:
        pixels = pixels.astype(np.uint16, copy=False)
    return pixels.transpose(2, 0, 1) if channel_first and pixels.ndim == 3 else pixels


def _channels_last(caller: str, img: ArrayLike, channel_first: bool) -> NDArray[Any]:
    """The image with three axes."""
    pixels = np.asarray(img)
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise ValueError(f"{caller}: an image has 2 or 3 axes, none of them empty, got shape {pixels.shape}")
    if pixels.ndim == 2:
        return pixels[..., None]
    return pixels.transpose(1, 2, 0) if channel_first else pixels


def imresize(
    img: ArrayLike,
    size: Sequence[int],
    interpolate: str = "bilinear",
    channel_first: bool = False,
    **kwargs: Any,
) -> NDArray[Any]:
    """Resize each channel to ``size``. uint8 and uint16 keep their type; the others become float32.

    Args:
        interpolate: ``nearest``, ``box``, ``bilinear``, ``hamming``, ``bicubic`` or ``lanczos``.
    """
    if interpolate not in _FILTERS:
        raise ValueError(f"imresize: interpolate must be one of {', '.join(_FILTERS)}, got {interpolate!r}")
    size = rereadable(size)
    if np.shape(size) != (2,) or min(size) < 1:
        raise ValueError(f"imresize: size must be (width, height), both at least 1, got {size}")
    pixels = _channels_last("imresize", img, channel_first)

    def resized(array: NDArray[Any]) -> NDArray[Any]:
        return np.array(Image.fromarray(array).resize((int(size[0]), int(size[1])), _FILTERS[interpolate]))

    # Pillow would take the last of two or four channels for transparency, and weight the others by it.
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        result = resized(pixels)
    else:
        planes = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
        result = np.stack([resized(plane) for plane in planes.transpose(2, 0, 1)], axis=-1)
        if pixels.dtype == np.uint16:
            result = result.round().clip(0, 65535).astype(np.uint16)
    if np.ndim(img) == 2:
        return result[..., 0]
    return result.transpose(2, 0, 1) if channel_first else result


def _quantize(pixels: NDArray[Any], as_uint16: bool, auto_scale: bool) -> NDArray[Any]:
    dtype: Any = np.uint16 if as_uint16 else np.uint8
    if pixels.dtype == dtype:
        return pixels
    if pixels.dtype == np.uint16:
        raise ValueError("imsave: the image is uint16; pass as_uint16=True, or convert it to uint8")
    if pixels.dtype == np.uint8:
        return pixels.astype(np.uint16) * np.uint16(257 if auto_scale else 1)
    if not auto_scale:
        raise ValueError(f"imsave: an image of {pixels.dtype} needs auto_scale=True")
    if not 0 <= pixels.min() <= pixels.max() <= 1:
        raise ValueError(
            f"imsave: an image of {pixels.dtype} must lie in [0, 1], got [{pixels.min()}, {pixels.max()}]; "
            "scale it, or convert it to uint8"
        )
    scaled = pixels.astype(np.float32) * np.float32(np.iinfo(dtype).max)
    return np.asarray(scaled, dtype)


def imsave(
    path: Target,
    img: ArrayLike,
    channel_first: bool = False,
    as_uint16: bool = False,
    auto_scale: bool = True,
    **kwargs: Any,
) -> None:
    """Write an image in the format that the suffix names, or to a file object without a name as PNG.

    Args:
        as_uint16: Write 16-bit grey.
        auto_scale: Multiply values that are not uint8 or uint16, which must lie in [0, 1], to full range.
    """
    pixels = _channels_last("imsave", img, channel_first)
    if pixels.shape[2] > (1 if as_uint16 else 4):
        raise ValueError(
            f"imsave: an image has 1 to 4 channels, or 1 with as_uint16, but shape {np.shape(img)} with "
            f"channel_first={channel_first} has {pixels.shape[2]}"
        )
    pixels = _quantize(pixels, as_uint16, auto_scale)
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else getattr(path, "name", None)
    suffix = os.path.splitext(name)[1].lower() if isinstance(name, str) else ".png"
    image_format = Image.registered_extensions().get(suffix)
    if image_format not in Image.SAVE:
        raise ValueError(f"cannot tell the format of {describe(path)}: use a suffix such as .png or .jpg")
    if as_uint16 and image_format not in _SIXTEEN_BIT_FORMATS:
        raise ValueError(f"imsave: {image_format} cannot hold 16 bits; use .png or .tif")
    encoded = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(encoded, image_format)
    with atomic_write(path) as stream:
        stream.write(encoded.getbuffer())


imload = imread
imwrite = imsave


def rescale_pixel_intensity(
    img: ArrayLike,
    input_low: float = 0,
    input_high: float = 255,
    output_low: float = 0,
    output_high: float = 255,
    output_type: DTypeLike | None = None,
) -> NDArray[Any]:
    """Map the input range linearly onto the output range. The type stays, unless one is given."""
    return rescale(img, (input_low, input_high), (output_low, output_high), output_type)


def minmax_auto_scale(img: ArrayLike, as_uint16: bool) -> NDArray[Any]:
    """Stretch the image over the whole range of uint8 or uint16."""
    return stretch(img, np.uint16 if as_uint16 else np.uint8)
