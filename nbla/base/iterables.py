"""Programs pass generators where a sequence is meant."""

from collections.abc import Iterator
from typing import Any


def rereadable(values: Any) -> Any:
    """An iterator's items as a tuple. Anything else stays as it is."""
    return tuple(values) if isinstance(values, Iterator) else values
