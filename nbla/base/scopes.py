"""Settings that hold for a ``with`` block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def temporarily(get: Callable[[], T], put: Callable[[T], None], value: T) -> Iterator[None]:
    """Change a setting for the length of a ``with`` block."""
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)
