"""Where the elements of a value lie, and how C spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nbla.micro.program import NotInCError


def c_type(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name
    if name == "float16":
        raise NotInCError("C has no type for float16; give the model float32 inputs and outputs")
    return {"float32": "float", "float64": "double", "bool": "uint8_t"}.get(name, f"{name}_t")


def literal(number: Any, dtype: DTypeLike = np.float32) -> str:
    """The shortest C constant with the same bits."""
    kind = np.dtype(dtype)
    if kind.kind != "f":
        whole = int(number)
        return "INT64_MIN" if whole == -(2**63) else f"{whole}u" if whole >= 2**63 else str(whole)
    with np.errstate(over="ignore"):
        real = kind.type(number)
    if not math.isfinite(real):
        return "NAN" if math.isnan(real) else "INFINITY" if number > 0 else "-INFINITY"
    return str(real) + ("f" if kind == np.float32 else "")


def grouped(expression: str) -> str:
    """In parentheses, unless it is a name, a number, an element or a call."""
    outside = expression
    while (shorter := re.sub(r"\([^()]*\)|\[[^][]*]", "", outside)) != outside:
        outside = shorter
    return f"({expression})" if " " in outside else expression


def scaled(expression: str, factor: int) -> str:
    if expression == "0" or factor == 0:
        return "0"
    return expression if factor == 1 else f"{grouped(expression)} * {factor}"


def added(*terms: str | int) -> str:
    text = " + ".join(str(term) for term in terms if term not in ("0", 0))
    return text.replace("+ -", "- ") or "0"


class Quantization(NamedTuple):
    """An int8 ``q`` stands for ``scale * (q - zero)``."""

    scale: float
    zero: int

    def quantize(self, reals: Any) -> NDArray[np.int8]:
        steps = np.floor(np.nan_to_num(np.clip(np.divide(reals, self.scale), -256, 256)) + 0.5)
        return np.asarray(np.clip(steps + self.zero, -128, 127), np.int8)


@dataclass(eq=False)
class CBuffer:
    """Memory in the workspace, unless it has an ``address``."""

    number: int
    dtype: np.dtype[Any]
    count: int
    rows: int
    """The size of its outermost axis, along which layers can be tiled."""
    quantization: Quantization | None = None
    address: str | None = None
    constant: NDArray[Any] | None = None

    @property
    def bytes(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class StridedArray:
    """Element ``i`` lies at ``offset + sum(i * strides)`` in the buffer."""

    buffer: CBuffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def unit(self) -> float | None:
        """What one step of an int8 element stands for. None if it is not quantised."""
        return self.buffer.quantization.scale if self.buffer.quantization else None

    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost. Those that never move keep their places."""
        moving = [axis for axis in range(self.ndim) if self.shape[axis] > 1 and self.strides[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return [next(by_stride) if axis in moving else axis for axis in range(self.ndim)]

    def is_dense_in(self, order: Sequence[int]) -> bool:
        dense = dense_strides(self.shape, order)
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, dense, strict=True))

    def is_whole_buffer(self) -> bool:
        return self.size == self.buffer.count and self.is_dense_in(self.order())

    def row_axis(self) -> int | None:
        """The axis whose index alone says in which of the buffer's rows an element lies."""
        row_size = self.buffer.count // self.buffer.rows
        spans = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        for axis, span in enumerate(spans):
            if self.shape[axis] == self.buffer.rows > 1 and self.strides[axis] == row_size:
                stays_in_row = min(spans) >= 0 and self.offset + sum(spans) - span < row_size
                return axis if stays_in_row else None
        return None

    def sliced(self, axis: int, start: int, count: int) -> StridedArray:
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def with_axis_last(ndim: int, axis: int) -> list[int]:
    return [*(other for other in range(ndim) if other != axis), axis]
