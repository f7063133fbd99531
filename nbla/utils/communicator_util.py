"""The communicator that a program's modules share, and that networks loaded from files use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nbla.ext_utils import get_extension_context
from nbla.logger import logger

if TYPE_CHECKING:
    from nbla.communicators import Communicator

_current_communicator: Communicator | None = None


def create_communicator(
    ignore_error: bool = False, extension_module: str = "cudnn", type_config: str = "float"
) -> Communicator | None:
    """Make the current communicator, and return it. Its ``context`` names this rank's device.

    Args:
        ignore_error: If none can be made, as without mpi4py, warn and return None.
    """
    from nbla.communicators import Communicator

    global _current_communicator
    _current_communicator = None
    try:
        communicator = Communicator(get_extension_context(extension_module, type_config=type_config))
    except (RuntimeError, ImportError) as error:
        if not ignore_error:
            raise
        logger.warning("Going on without a communicator: %s", error)
        return None
    communicator.context.device_id = str(communicator.local_rank)
    _current_communicator = communicator
    return communicator


def current_communicator() -> Communicator | None:
    """The one that `create_communicator` last made, or None."""
    return _current_communicator


def single_or_rankzero() -> bool:
    """Whether this process is the one that is to write files and logs."""
    return _current_communicator is None or _current_communicator.rank == 0
