"""Protobuf messages in their binary and text forms, and the arrays within them."""

from __future__ import annotations

import math
import textwrap
from typing import IO, Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import BytesValue
from numpy.typing import NDArray

from nbla.formats import FormatError, Message
from nbla.formats.text import decode

MAX_MESSAGE_BYTES = 2**31 - 1  # Protobuf's own limit.
_DATA_TAG = b"\xa2\x06"  # Field 100, with a length: the packed floats of a parameter or a state.

# Protobuf has no end mark, so a file starts with its own size. Other readers skip that field, whose number is
# the highest there is, 2**29 - 1, and whose value takes 8 bytes.
_SIZE_TAG = b"\xf9\xff\xff\xff\x0f"
_HEADER_BYTES = len(_SIZE_TAG) + 8


def _content(stream: IO[bytes]) -> bytes:
    content = stream.read()
    if not content:
        raise FormatError("the file is empty")
    return content


def _checked_content(stream: IO[bytes]) -> bytes:
    """What follows the declared size; or all of a file that declares none."""
    header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not header.startswith(_SIZE_TAG):
        stream.seek(0)
        return _content(stream)
    content, whole = stream.read(), int.from_bytes(header[len(_SIZE_TAG) :], "little")
    if (size := _HEADER_BYTES + len(content)) < whole:
        raise FormatError(f"it is cut short: it has {size} of its {whole} bytes")
    return content


def read_binary(stream: IO[bytes], message: Message) -> Message:
    """Fill ``message`` from the binary form, and return it."""
    try:
        message.ParseFromString(_checked_content(stream))
    except DecodeError as error:
        raise FormatError("it is cut short, damaged or not a protobuf file") from error
    if not message.ListFields():
        raise FormatError(f"it holds no field of the message {message.DESCRIPTOR.name}")
    return message


def write_binary(stream: IO[bytes], message: Message) -> None:
    content = message.SerializeToString(deterministic=True)
    stream.write(_SIZE_TAG + (_HEADER_BYTES + len(content)).to_bytes(8, "little"))
    stream.write(content)


def read_text(stream: IO[bytes], message: Message) -> Message:
    """Fill ``message`` from the text form, and return it."""
    lines = decode(_content(stream)).text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    try:
        text_format.MergeLines(lines, message)
    except (text_format.ParseError, ValueError) as error:
        raise FormatError(_explain(error, lines)) from None
    if not message.ListFields():
        raise FormatError("the file is empty")
    return message


def _explain(error: Exception, lines: list[str]) -> str:
    """The parser's complaint, without its copy of the line, which may be the whole file."""
    number = error.GetLine() if isinstance(error, text_format.ParseError) else None
    if number is None:
        return textwrap.shorten(str(error), 300)
    cause = str(error).partition(" : ")[2].replace(f"'{lines[min(number, len(lines)) - 1]}': ", "")
    return f"line {number}: {cause[:300]}"


def write_text(stream: IO[bytes], message: Message) -> None:
    # Escaped to ASCII, the text means the same in every locale.
    stream.write(text_format.MessageToString(message, as_utf8=False).encode("ascii"))


def get_array(message: Message, name: str) -> NDArray[np.float32]:
    """The values of a message with the fields ``shape`` and ``data``."""
    shape = tuple(message.shape.dim)
    if len(shape) > 32 or min(shape, default=0) < 0 or math.prod(shape) != len(message.data):
        raise FormatError(f"{name!r} has shape {shape[:33]}, but {len(message.data)} values")
    return np.array(message.data, np.float32).reshape(shape)


def set_array(message: Message, values: NDArray[Any], name: str) -> None:
    floats = values.astype("<f4", copy=False)
    if values.dtype.kind in "iu" and not np.array_equal(floats.astype(values.dtype), values):
        raise ValueError(f"{name!r} holds integers that protobuf's 32-bit floats would round; use .h5")
    message.shape.SetInParent()
    message.shape.dim[:] = values.shape
    # Merging the encoded field copies the array at once; extend() would make a Python float of each value.
    if values.size:
        message.MergeFromString(_DATA_TAG + BytesValue(value=floats.tobytes()).SerializeToString()[1:])


def check_room(count: int) -> None:
    """Refuse more values than one message can hold."""
    if 4 * count > MAX_MESSAGE_BYTES:
        raise ValueError(f"a protobuf file holds at most 2 GiB, but there are {count} values; use .h5")
