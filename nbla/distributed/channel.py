"""All that nbla asks of a transport."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Buffer: TypeAlias = NDArray[Any]
"""Contiguous, with one axis."""

_T = TypeVar("_T")


class Channel(Protocol):
    """Connects some processes, its members. All of them make the same calls in the same order.

    Calls on different channels are independent of each other. A ``root`` is a position among the members.
    """

    @property
    def allows_threads(self) -> bool:
        """Whether two threads may each use a channel at the same time."""

    def split(self, part: int) -> Channel:
        """A new channel to the members that give the same number, in the same order."""

    def split_by_machine(self) -> Channel: ...

    def start_maximum(self, numbers: NDArray[np.int64]) -> Callable[[], bool]:
        """Begin to replace each number by the largest of all members'. Call the result until it says True."""

    def exchange(self, item: _T) -> list[_T]:
        """Every member's small Python object."""

    def all_reduce(self, values: Buffer) -> None:
        """Replace the values by their sums, with the same bits on every member."""

    def reduce(self, values: Buffer, root: int) -> None:
        """Replace the root's values by the sums."""

    def broadcast(self, values: Buffer, root: int) -> None: ...

    def all_gather(self, part: Buffer, whole: Buffer) -> None: ...

    def reduce_scatter(self, whole: Buffer, part: Buffer) -> None: ...

    def abort(self, status: int) -> None:
        """End every process of the job."""

    @property
    def position(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def is_open(self) -> bool:
        """False once the program has shut the transport down by itself."""
