"""Shapes whose sizes may be free, as they are while a model is compiled.

Comparing a `Size` leaves a guard, and so do ``min``, ``max`` and ``in``. That suits a check that every valid
input passes. A shortcut uses the functions here, which leave none.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from nbla.graph.sizes import Size

LARGEST_SIZE = 2**63 - 1


def any_free(numbers: Iterable[Any]) -> bool:
    return Size in map(type, numbers)


def always_equal(a: Any, b: Any) -> bool:
    """Whether two numbers are known to be equal at every size."""
    return a is b if isinstance(a, Size) or isinstance(b, Size) else bool(a == b)


def always_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """The same for two shapes."""
    return len(first) == len(second) and all(map(always_equal, first, second))


def at_most(count: Any) -> int:
    """A plain number that ``count`` never exceeds."""
    return LARGEST_SIZE if isinstance(count, Size) else count


def nearest_float32(number: Any) -> Any:
    """Veltkamp's splitting, which rounds a float64 to 24 bits by arithmetic alone."""
    scaled = number * float(2**29 + 1)
    return scaled - (scaled - number)
