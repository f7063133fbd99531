"""Writes .nbla files by hand, as docs/executables.md describes them."""

import io
import struct

import xxhash

from nbla import deploy

MAGIC = b"\x89NBLA\r\n\x1a"
HEADER = struct.Struct("<8sQQQ")


def opened(content):
    return deploy.load(io.BytesIO(content))


def parts(content):
    magic, version, size, checksum = HEADER.unpack_from(content)
    table = content[HEADER.size : HEADER.size + size]
    assert (magic, checksum) == (MAGIC, xxhash.xxh64_intdigest(table))
    rest = content[HEADER.size + size :]
    return table, rest[_padding(table, version) :]


def joined(table, arrays, version=2):
    padding = bytes(_padding(table, version) if arrays else 0)
    return HEADER.pack(MAGIC, version, len(table), xxhash.xxh64_intdigest(table)) + table + padding + arrays


def _padding(table, version):
    """Before the first array."""
    return 0 if version == 1 else -(HEADER.size + len(table)) % 64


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
