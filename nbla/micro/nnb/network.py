"""What an NNB file holds: variables of fixed shapes, and the runtime's functions in their order."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]

TYPE_BITS = {"FLOAT32": 32, "FIXED16": 16, "FIXED8": 8, "SIGN": 1}
"""In the order of their codes in a file."""
MOST_FRACTION_BITS = 15
MOST_BUFFER_BYTES = 2**30


class NotInNnbError(ValueError):
    """The model has a function that Sony's runtime lacks, and that cannot be written in those it has."""


class NumberFormat(NamedTuple):
    """A fixed-point element q stands for q / 2^fraction_bits."""

    kind: str
    fraction_bits: int = 0

    def __str__(self) -> str:
        return f"{self.kind}_{self.fraction_bits}" if self.is_fixed else self.kind

    @property
    def bits(self) -> int:
        return TYPE_BITS[self.kind]

    @property
    def is_fixed(self) -> bool:
        return self.kind.startswith("FIXED")

    @property
    def dtype(self) -> str:
        return f"<i{self.bits // 8}" if self.is_fixed else "<f4"

    def bytes_for(self, count: int) -> int:
        return -(-count * self.bits // 8)

    def held(self, values: NDArray[Any], rounding: np.ufunc = np.trunc) -> NDArray[np.float32]:
        """The values that a variable has after these were stored in it. The runtime truncates."""
        if self.kind == "SIGN":
            values = np.where(values >= 0, 1, -1)
        elif self.is_fixed:
            scale, end = 2.0**self.fraction_bits, 2 ** (self.bits - 1)
            values = np.clip(rounding(np.nan_to_num(values * scale)), -end, end - 1) / scale
        return np.asarray(values, np.float32)

    def pack(self, values: NDArray[Any]) -> bytes:
        if self.kind == "SIGN":
            return np.packbits(values.ravel() >= 0, bitorder="little").tobytes()
        return (self.held(values, np.rint) * 2.0**self.fraction_bits).astype(self.dtype).tobytes()

    def unpack(self, content: bytes | memoryview, shape: Shape) -> NDArray[np.float32]:
        count = math.prod(shape)
        if self.kind == "SIGN":
            bits = np.unpackbits(np.frombuffer(content, np.uint8), count=count, bitorder="little")
            return np.where(bits, 1, -1).astype(np.float32).reshape(shape)
        values = np.frombuffer(content, self.dtype, count).astype(np.float32).reshape(shape)
        return values / np.float32(2**self.fraction_bits) if self.is_fixed else values


FLOAT32 = NumberFormat("FLOAT32")


class TypeRequest(NamedTuple):
    """A type as the settings name it. The fraction bits may be left open."""

    kind: str = "FLOAT32"
    fraction_bits: int | None = None

    @classmethod
    def parse(cls, text: object) -> TypeRequest:
        match = re.fullmatch(r"(FLOAT32|SIGN)|(FIXED16|FIXED8)(?:_(\d\d?))?", str(text))
        if not match or int(match[3] or 0) > MOST_FRACTION_BITS:
            raise ValueError(
                "expected FLOAT32, SIGN, FIXED16 or FIXED8, the last two with or without 0 to "
                f"{MOST_FRACTION_BITS} fraction bits as in FIXED16_12, got {text!r}"
            )
        return cls(match[1] or match[2], int(match[3]) if match[3] else None)


@dataclass(eq=False)
class NnbVariable:
    shape: Shape
    name: str = ""
    """Of the model's variable whose type it takes. Several may share one, and a file keeps none."""
    values: NDArray[np.float32] | None = None
    """Of a constant."""
    format: NumberFormat = FLOAT32
    buffer: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def bytes(self) -> int:
        return self.format.bytes_for(self.size)


@dataclass(eq=False)
class NnbFunction:
    kind: str
    inputs: list[NnbVariable]
    outputs: list[NnbVariable]
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those left out are zero, false or empty."""
    name: str = ""
    """Of the model's function that it is a part of."""
    implementation: int = 0


@dataclass
class NnbNetwork:
    inputs: list[NnbVariable]
    outputs: list[NnbVariable]
    functions: list[NnbFunction]
    buffer_bytes: list[int] = field(default_factory=list)
    version: int = 2
    level: int = 1

    def variables(self) -> list[NnbVariable]:
        used = (x for function in self.functions for x in (*function.inputs, *function.outputs))
        return list(dict.fromkeys([*self.inputs, *used, *self.outputs]))

    def constants(self) -> Iterator[tuple[NnbVariable, NDArray[np.float32]]]:
        return ((x, x.values) for x in self.variables() if x.values is not None)

    def assign_buffers(self) -> None:
        """Variables whose lives do not overlap share a buffer."""
        last_use = {x: step for step, f in enumerate(self.functions) for x in (*f.inputs, *f.outputs)}
        last_use |= dict.fromkeys(self.outputs, len(self.functions))
        sizes: list[int] = []
        free: set[int] = set()

        def place(x: NnbVariable) -> None:
            needed = -(-x.bytes // 4) * 4
            # The smallest that is large enough, or else the largest, which grows.
            x.buffer = min(free, key=lambda k: (sizes[k] < needed, abs(sizes[k] - needed), k), default=None)
            if x.buffer is None:
                x.buffer = len(sizes)
                sizes.append(0)
            free.discard(x.buffer)
            sizes[x.buffer] = max(sizes[x.buffer], needed)

        for x in self.inputs:
            place(x)
        for step, function in enumerate(self.functions):
            for y in function.outputs:
                place(y)
            ended = (x for x in (*function.inputs, *function.outputs) if last_use[x] == step)
            free.update(x.buffer for x in ended if x.buffer is not None)
        if sum(sizes) > MOST_BUFFER_BYTES:
            raise ValueError(
                f"the model needs {sum(sizes)} bytes of buffers; the limit is {MOST_BUFFER_BYTES}"
            )
        self.buffer_bytes = sizes
