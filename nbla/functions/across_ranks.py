"""What functions know of the communicators, which lie in a higher layer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class Ranks(ABC):
    """The base of `nbla.communicators.Communicator`."""

    @abstractmethod
    def _pooled_normalization(self, group: str) -> Callable[..., Any] | None:
        """Batch normalisation with the statistics of all of ``group``; None if that is this process alone."""


shared: Ranks | None = None
"""The communicator that networks loaded from files use."""
