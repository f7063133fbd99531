"""The bytes of an NNB file: a header, the offset of each block, and the blocks. All is little-endian."""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from nbla.formats import FormatError
from nbla.micro.nnb.functions import BOOL, FUNCTIONS, INT, INTS
from nbla.micro.nnb.network import (
    MOST_BUFFER_BYTES,
    TYPE_BITS,
    NnbFunction,
    NnbNetwork,
    NnbVariable,
    NumberFormat,
)

# The version; the level; lists of buffers, variables, functions, inputs and outputs; the blocks' count
# and their total size.
_HEADER = struct.Struct("<II" + 5 * INTS + "II")
_VARIABLE = struct.Struct(f"<I{INTS}Ii")  # number, shape, type and fraction bits, block or buffer
_FUNCTION = struct.Struct(f"<HH{INTS}{INTS}")  # id, implementation, inputs, outputs
_BUFFER_UNITS = {2: 4, 3: 1}  # bytes, by version
_LEGACY_LEVELS = 5000  # Old files have some larger number in place of a level, which counts as 1.
_MOST_AXES = 16
_MOST_REREADS = 8  # of each byte, on average. Only blocks that many records share are read twice.
_BY_ID = {id_: (kind, count) for kind, function in FUNCTIONS.items() for id_, _, count in function.ids}
_KINDS = list(TYPE_BITS)


def _fields(kind: str, count: int) -> Iterator[tuple[str, str | tuple[str, ...], struct.Struct, int]]:
    """The name, the type, the layout and the offset of each argument in a record."""
    offset = _FUNCTION.size
    for name, code in list(FUNCTIONS[kind].arguments.items())[:count]:
        layout = struct.Struct(f"<{code if isinstance(code, str) else INT}")
        offset += 0 if code == BOOL else -offset % 4
        yield name, code, layout, offset
        offset += layout.size


def _oldest_id(function: NnbFunction) -> tuple[int, int, int]:
    """Later ids add only one argument that the runtime reads."""
    return FUNCTIONS[function.kind].ids[0 if function.arguments.get("including_pad", True) else 1]


def lowest_level(network: NnbNetwork) -> int:
    return max((_oldest_id(function)[1] for function in network.functions), default=1)


class _BlockWriter:
    def __init__(self) -> None:
        self.offsets: list[int] = []
        self.data = bytearray()

    def block(self, content: bytes) -> int:
        self.offsets.append(len(self.data))
        self.data += content + bytes(-len(content) % 4)
        return len(self.offsets) - 1

    def listed(self, numbers: Sequence[int]) -> tuple[int, int]:
        return len(numbers), self.block(struct.pack(f"<{len(numbers)}i", *numbers))

    def variable(self, number: int, x: NnbVariable) -> int:
        place = -1 - (x.buffer or 0) if x.values is None else self.block(x.format.pack(x.values))
        type_field = _KINDS.index(x.format.kind) | x.format.fraction_bits << 4
        return self.block(_VARIABLE.pack(number, *self.listed(x.shape), type_field, place))

    def function(self, function: NnbFunction, numbers: dict[NnbVariable, int]) -> int:
        id_, _, count = _oldest_id(function)
        inputs, outputs = (
            self.listed([numbers[x] for x in xs]) for xs in (function.inputs, function.outputs)
        )
        record = _FUNCTION.pack(id_, function.implementation, *inputs, *outputs)
        for name, code, layout, offset in _fields(function.kind, count):
            value: Any = function.arguments.get(name, () if code == INTS else 0)
            value = code.index(value) if isinstance(code, tuple) else value
            record = record.ljust(offset, b"\0") + layout.pack(
                *self.listed(value) if code == INTS else [value]
            )
        return self.block(record)


def encode(network: NnbNetwork) -> bytes:
    writer = _BlockWriter()
    numbers = {x: number for number, x in enumerate(network.variables())}
    try:
        lists = [
            [size // _BUFFER_UNITS[network.version] for size in network.buffer_bytes],
            [writer.variable(number, x) for x, number in numbers.items()],
            [writer.function(function, numbers) for function in network.functions],
            [numbers[x] for x in network.inputs],
            [numbers[y] for y in network.outputs],
        ]
        fields = [field for entries in lists for field in writer.listed(entries)]
        header = _HEADER.pack(network.version, network.level, *fields, len(writer.offsets), len(writer.data))
        return header + struct.pack(f"<{len(writer.offsets)}i", *writer.offsets) + writer.data
    except (struct.error, OverflowError) as error:
        raise ValueError(f"the model has a number that does not fit NNB's 32 bits: {error}") from None


class _BlockReader:
    def __init__(self, content: bytes, count: int) -> None:
        self.offsets: Sequence[int] = struct.unpack_from(f"<{count}i", content, _HEADER.size)
        self.data = memoryview(content)[_HEADER.size + 4 * count :]
        self.ends = sorted({*self.offsets, len(self.data)})
        self.budget = _MOST_REREADS * len(content)
        if self.ends[0] < 0 or self.ends[-1] > len(self.data) or any(end % 4 for end in self.ends):
            raise FormatError("a block lies outside the file, or is not aligned")

    def length(self, block: int) -> int:
        if not 0 <= block < len(self.offsets):
            raise FormatError(f"it refers to block {block}, but has only {len(self.offsets)}")
        following = bisect.bisect_right(self.ends, self.offsets[block])
        return self.ends[min(following, len(self.ends) - 1)] - self.offsets[block]

    def read(self, block: int, size: int, offset: int = 0) -> memoryview:
        if offset + size > self.length(block):
            raise FormatError(
                f"block {block} should have {offset + size} bytes, but has {self.length(block)}"
            )
        self.budget -= size
        if self.budget < 0:
            raise FormatError("its records refer to the same blocks over and over")
        start = self.offsets[block] + offset
        return self.data[start : start + size]

    def listed(self, count: int, block: int) -> tuple[int, ...]:
        content = self.read(block, 4 * count)
        return struct.unpack(f"<{count}i", content)

    def chosen(self, variables: Sequence[NnbVariable], count: int, block: int) -> list[NnbVariable]:
        numbers = self.listed(count, block)
        if not all(0 <= number < len(variables) for number in numbers):
            raise FormatError(f"block {block} refers to a variable that is not among its {len(variables)}")
        return [variables[number] for number in numbers]

    def variable(self, number: int, block: int, buffer_bytes: Sequence[int]) -> NnbVariable:
        _, ndim, shape_block, type_field, place = _VARIABLE.unpack(self.read(block, _VARIABLE.size))
        shape, code = self.listed(ndim, shape_block), type_field & 15
        if ndim > _MOST_AXES or min(shape, default=1) < 1 or code >= len(_KINDS):
            raise FormatError(f"variable {number} has no valid shape and type")
        x = NnbVariable(shape, str(number), format=NumberFormat(_KINDS[code]))
        if x.format.is_fixed:
            x.format = NumberFormat(x.format.kind, type_field >> 4 & 15)
        if place < 0:
            x.buffer = -1 - place
            if x.buffer >= len(buffer_bytes) or x.bytes > buffer_bytes[x.buffer]:
                raise FormatError(f"variable {number} of shape {shape} does not fit in buffer {x.buffer}")
        elif x.bytes <= self.length(place):
            x.values = x.format.unpack(self.read(place, x.bytes), shape)
        return x

    def function(self, block: int, variables: Sequence[NnbVariable]) -> NnbFunction:
        id_, implementation, *lists = _FUNCTION.unpack(self.read(block, _FUNCTION.size))
        inputs, outputs = self.chosen(variables, *lists[:2]), self.chosen(variables, *lists[2:])
        kind, count = _BY_ID.get(id_, (f"Function{id_}", 0))
        arguments: dict[str, Any] = {}
        for name, code, layout, offset in _fields(kind, count) if count else ():
            fields = layout.unpack(self.read(block, layout.size, offset))
            if isinstance(code, tuple):
                if not 0 <= fields[0] < len(code):
                    raise FormatError(f"the {name} of a {kind} is none of {code}")
                arguments[name] = code[fields[0]]
            else:
                arguments[name] = self.listed(*fields) if code == INTS else fields[0]
        return NnbFunction(kind, inputs, outputs, arguments, implementation=implementation)


def _check_values(network: NnbNetwork) -> None:
    # nnabla stores one element for the float weight of a binary layer, which the runtime never reads.
    unread = {x for f in network.functions if f.kind.startswith("Binary") for x in f.inputs[1:2]}
    for x in network.variables():
        if x.values is None and x.buffer is None and x not in unread:
            raise FormatError(f"the block of variable {x.name} is too short for its shape {x.shape}")
    written = [*network.inputs, *(y for function in network.functions for y in function.outputs)]
    if constant := next((x for x in written if x.buffer is None), None):
        raise FormatError(f"variable {constant.name} is written, but has no buffer")


def decode(content: bytes) -> NnbNetwork:
    """Variables are named by their numbers. A function that the runtime lacks is named by its id."""
    if len(content) < _HEADER.size:
        raise FormatError(f"an NNB file has at least {_HEADER.size} bytes, got {len(content)}")
    version, level, *lists, block_count, data_bytes = _HEADER.unpack_from(content)
    if version not in _BUFFER_UNITS:
        raise FormatError(f"an NNB file starts with its version, 2 or 3, got {version}")
    length = _HEADER.size + 4 * block_count + data_bytes
    if length > len(content):
        raise FormatError(f"its header promises {length} bytes, but it has {len(content)}")
    reader = _BlockReader(content[:length], block_count)
    sizes = [size * _BUFFER_UNITS[version] for size in reader.listed(*lists[0:2])]
    if min(sizes, default=0) < 0 or sum(sizes) > MOST_BUFFER_BYTES:
        raise FormatError(f"the sizes of its buffers are negative, or more than {MOST_BUFFER_BYTES} bytes")
    variables = [reader.variable(k, block, sizes) for k, block in enumerate(reader.listed(*lists[2:4]))]
    functions = [reader.function(block, variables) for block in reader.listed(*lists[4:6])]
    inputs, outputs = reader.chosen(variables, *lists[6:8]), reader.chosen(variables, *lists[8:10])
    network = NnbNetwork(inputs, outputs, functions, sizes, version, 1 if level > _LEGACY_LEVELS else level)
    _check_values(network)
    return network
