"""Writes .nbla files by hand, as docs/executables.md describes them."""

import io
import struct

import xxhash

from nbla import deploy

HEADER = struct.Struct("<8sQQQ")


def opened(content):
    return deploy.load(io.BytesIO(content))


def parts(content):
    magic, version, size, checksum = HEADER.unpack_from(content)
    table = content[HEADER.size : HEADER.size + size]
    assert (magic, version, checksum) == (b"\x89NBLA\r\n\x1a", 1, xxhash.xxh64_intdigest(table))
    return table, content[HEADER.size + size :]


def joined(table, arrays, version=1):
    return (
        HEADER.pack(b"\x89NBLA\r\n\x1a", version, len(table), xxhash.xxh64_intdigest(table)) + table + arrays
    )


def integer(number):
    bits, result = 2 * number if number >= 0 else -2 * number - 1, b""
    while bits >= 128:
        bits, result = bits >> 7, result + bytes([bits & 127 | 128])
    return result + bytes([bits])


def encoded(*items):
    """A tuple is its items one after another, and a list has its length in front."""
    kinds = {
        bytes: bytes,
        int: integer,
        float: struct.Struct("<d").pack,
        str: lambda text: integer(len(text)) + text.encode(),
        tuple: lambda fields: encoded(*fields),
        list: lambda entries: encoded(len(entries), *entries),
    }
    return b"".join(kinds[type(item)](item) for item in items)
