"""The communicator that a program's modules share, and that networks loaded from files use."""

import sys
from types import ModuleType

from nbla.distributed.shared import create_communicator, current_communicator, single_or_rankzero
from nbla.functions import across_ranks

__all__ = ["create_communicator", "current_communicator", "single_or_rankzero"]


class _Module(ModuleType):
    """Programs that make a communicator themselves share it by assigning to ``_current_communicator``."""

    @property
    def _current_communicator(self) -> across_ranks.Ranks | None:
        return across_ranks.shared

    @_current_communicator.setter
    def _current_communicator(self, communicator: across_ranks.Ranks | None) -> None:
        across_ranks.shared = communicator


sys.modules[__name__].__class__ = _Module
