"""Shapes whose sizes may be free, as they are while a model is compiled.

Comparing a `Size` leaves a guard, and so do ``min``, ``max`` and ``in``. That suits a check that every valid
input passes. A shortcut uses the functions here, which leave none.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nbla.graph.sizes import Size, choose, one_if_equal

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


def _stretched(a: Any, b: Any) -> Any:
    if always_equal(a, 1) or always_equal(a, b):
        return b
    if always_equal(b, 1):
        return a
    if not one_if_equal(a, b) + one_if_equal(a, 1) + one_if_equal(b, 1):
        raise ValueError(f"the sizes {a} and {b} do not broadcast")
    return choose(one_if_equal(a, 1), b, a) if isinstance(b, Size) else b


def broadcast_shapes(first: Sequence[Any], second: Sequence[Any]) -> tuple[Any, ...]:
    if not any_free((*first, *second)):
        return np.broadcast_shapes(tuple(first), tuple(second))
    pairs = itertools.zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(itertools.starmap(_stretched, pairs))[::-1]


def nearest_float32(number: Any) -> Any:
    """Veltkamp's splitting, which rounds a float64 to 24 bits by arithmetic alone."""
    scaled = number * float(2**29 + 1)
    return scaled - (scaled - number)
