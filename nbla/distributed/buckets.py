"""Arrays as flat messages. Elements travel in logical order, whatever layout each rank keeps them in."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from nbla._core import NdArray
from nbla.distributed.channel import Buffer

DType: TypeAlias = np.dtype[Any]

# In elements. From this size on, the latency of a message of its own costs less than two copies.
LARGE = 1 << 18
USUAL_CAPACITY = 1 << 21


@dataclass
class Bucket:
    """Arrays that travel as one message. The message of a single array is that array's own memory."""

    dtype: DType
    arrays: list[NdArray] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays)

    def _is_in_place(self) -> bool:
        return len(self.arrays) == 1 and self.arrays[0].dtype == self.dtype

    def pack(self) -> Buffer:
        return self.arrays[0].data.reshape(-1) if self._is_in_place() else self.copy()

    def copy(self) -> Buffer:
        parts = [array.get_data("r").reshape(-1) for array in self.arrays]
        return np.concatenate(parts, dtype=self.dtype, casting="unsafe")

    def blank(self) -> Buffer:
        """A message that is going to be overwritten."""
        return (
            self.arrays[0].get_data("w").reshape(-1)
            if self._is_in_place()
            else np.empty(self.size, self.dtype)
        )

    def unpack(self, message: Buffer) -> None:
        if self._is_in_place() and np.may_share_memory(message, self.arrays[0].data):
            return
        start = 0
        for array in self.arrays:
            array.data = message[start : start + array.size].reshape(array.shape)
            start += array.size


def fill_buckets(entries: Iterable[tuple[NdArray, DType]], capacity: int = USUAL_CAPACITY) -> list[Bucket]:
    """Buckets of one dtype each, in the order in which the entries complete them."""
    complete: list[Bucket] = []
    filling: dict[DType, tuple[Bucket, int]] = {}
    for array, dtype in entries:
        if array.size >= LARGE:
            complete.append(Bucket(dtype, [array]))
        elif array.size:
            bucket, size = filling.pop(dtype) if dtype in filling else (Bucket(dtype), 0)
            bucket.arrays.append(array)
            if size + array.size >= capacity:
                complete.append(bucket)
            else:
                filling[dtype] = bucket, size + array.size
    return complete + [bucket for bucket, _ in filling.values()]
