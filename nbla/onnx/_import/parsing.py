"""Parsing a model's message while its large tensors stay in the file.

protobuf would hold the file's bytes and a copy of each tensor. So the wire format is walked first, along the
few fields that lead to tensors, and a short token takes the place of each one's elements.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto

from nbla._core import LEAST_SPILLED_BYTES, spilled_array
from nbla.formats import FormatError
from nbla.onnx._import.dtypes import FLOAT32, DType
from nbla.onnx._import.program import Array

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # By wire type.
_PIECE_BYTES = 256 << 10  # It stays in the processor's cache between reading and writing.

# A message beyond these is left to protobuf whole, which is quicker at it and has limits of its own.
_MOST_DEPTH, _MOST_NODES, _MOST_FIELDS = 64, 1 << 18, 1 << 10

# For each kind of message, the fields that lead to tensors, by number.
_WAYS_TO_TENSORS: dict[Any, dict[int, Any]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto},
    GraphProto: {GraphProto.NODE_FIELD_NUMBER: NodeProto, GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {AttributeProto.T_FIELD_NUMBER: TensorProto, AttributeProto.G_FIELD_NUMBER: GraphProto},
}
# The attributes of other ops may be handed to ONNX, which knows no tokens.
_OPS_WITH_TENSORS = (b"Constant", b"If", b"Loop", b"Scan")


class Extent(NamedTuple):
    """Bytes of a file."""

    stream: IO[bytes]
    start: int
    length: int

    def pieces(self) -> Iterator[bytes]:
        self.stream.seek(self.start)
        for done in range(0, self.length, _PIECE_BYTES):
            wanted = min(_PIECE_BYTES, self.length - done)
            while wanted:
                piece = self.stream.read(wanted)
                if not piece:
                    raise FormatError("it was cut short while it was being read")
                wanted -= len(piece)
                yield bytes(piece)

    def read(self) -> bytes:
        return b"".join(self.pieces())

    def array(self, shape: Sequence[int], dtype: DType) -> Array:
        """The elements, spilled if a variable can hold them as they are."""
        if dtype == FLOAT32 or dtype.kind in "iu":
            spilled = spilled_array(shape, dtype, self.pieces())
            if spilled is not None:
                return spilled
        content, done = np.empty(self.length, np.uint8), 0
        for piece in self.pieces():
            content[done : done + len(piece)] = np.frombuffer(piece, np.uint8)
            done += len(piece)
        return content.view(dtype).reshape(shape)


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    value_start: int
    end: int


class _Unusual(Exception):
    """protobuf is to judge this message."""


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def _length_delimited(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(value)) + value


class _Walker:
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.left_in_file: dict[bytes, Extent] = {}

    def read(self, start: int, end: int) -> bytes:
        return Extent(self.stream, start, end - start).read()

    def read_varint(self, start: int) -> tuple[int, int]:
        """Its value and its end."""
        self.stream.seek(start)
        number = 0
        for place, byte in enumerate(self.stream.read(10)):
            number |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return number, start + place + 1
        raise _Unusual

    def fields(self, start: int, end: int, most: int) -> list[_Field]:
        found: list[_Field] = []
        while start < end:
            key, value_start = self.read_varint(start)
            number, wire_type = key >> 3, key & 7
            if wire_type == _LENGTH_DELIMITED:
                length, value_start = self.read_varint(value_start)
            elif wire_type == _VARINT:
                length = self.read_varint(value_start)[1] - value_start
            elif wire_type in _FIXED_BYTES:
                length = _FIXED_BYTES[wire_type]
            else:
                raise _Unusual
            if number == 0 or value_start + length > end or len(found) == most:
                raise _Unusual
            found.append(_Field(number, wire_type, start, value_start, value_start + length))
            start = value_start + length
        return found

    def values(self, fields: list[_Field], number: int) -> list[bytes]:
        return [self.read(field.value_start, field.end) for field in fields if field.number == number]

    def tensor_replacements(self, fields: list[_Field]) -> dict[_Field, bytes]:
        """Packed floats have the very bytes of raw ones."""
        raw, floats = TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER
        is_float = self.values(fields, TensorProto.DATA_TYPE_FIELD_NUMBER) == [_varint(TensorProto.FLOAT)]
        stores = [field for field in fields if field.number in (raw, floats)]
        if len(stores) != 1 or not _is_large(stores[0]) or (stores[0].number == floats and not is_float):
            return {}
        [store], token = stores, os.urandom(16)  # No tensor's own bytes can pass for it.
        self.left_in_file[token] = Extent(self.stream, store.value_start, store.end - store.value_start)
        return {store: _length_delimited(raw, token)}

    def replacements(self, kind: Any, fields: list[_Field], depth: int) -> dict[_Field, bytes]:
        if kind is TensorProto:
            return self.tensor_replacements(fields)
        op_types = self.values(fields, NodeProto.OP_TYPE_FIELD_NUMBER) if kind is NodeProto else []
        if depth == _MOST_DEPTH or any(op not in _OPS_WITH_TENSORS for op in op_types):
            return {}
        inner = _WAYS_TO_TENSORS[kind]
        return {
            field: _length_delimited(
                field.number, self.message(inner[field.number], field.value_start, field.end, depth + 1)
            )
            for field in fields
            if field.number in inner and _is_large(field)
        }

    def message(self, kind: Any, start: int, end: int, depth: int = 0) -> bytes:
        """Its bytes, with tokens."""
        try:
            fields = self.fields(start, end, _MOST_NODES if kind is GraphProto else _MOST_FIELDS)
        except _Unusual:
            fields = []
        parts = []
        for field, replacement in self.replacements(kind, fields, depth).items():
            parts += [self.read(start, field.start), replacement]
            start = field.end
        return b"".join([*parts, self.read(start, end)])


def _is_large(field: _Field) -> bool:
    return field.wire_type == _LENGTH_DELIMITED and field.end - field.value_start >= LEAST_SPILLED_BYTES


def parse_model(stream: IO[bytes]) -> tuple[ModelProto, dict[bytes, Extent]]:
    """The message, and where the elements are of each tensor whose ``raw_data`` is a token."""
    walker = _Walker(stream)
    stream.seek(0, os.SEEK_END)
    content = walker.message(ModelProto, 0, stream.tell())
    if content.startswith(b"version https://git-lfs"):
        raise FormatError("it is a Git LFS pointer to the model; fetch the model with git lfs pull")
    try:
        return ModelProto.FromString(content), walker.left_in_file
    except DecodeError:
        raise FormatError("it is damaged, or not an ONNX model") from None
