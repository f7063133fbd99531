"""The communicator that a program's modules share, and that networks loaded from files use."""

from __future__ import annotations

from typing import cast

from nbla.base.logger import logger
from nbla.devices.choice import get_extension_context
from nbla.distributed.communicators import Communicator
from nbla.distributed.launcher import launched_ranks
from nbla.functions import across_ranks


def create_communicator(
    ignore_error: bool = False, extension_module: str = "cudnn", type_config: str = "float"
) -> Communicator | None:
    """Make the current communicator, and return it. Its ``context`` names this rank's device.

    Args:
        ignore_error: If none can be made, as without mpi4py, warn and return None. That holds only for a
            process that was started alone.
    """
    across_ranks.shared = None
    try:
        communicator = Communicator(get_extension_context(extension_module, type_config=type_config))
    except (RuntimeError, ImportError) as error:
        if not ignore_error or launched_ranks() > 1:
            raise
        logger.warning("Going on without a communicator: %s", error)
        return None
    communicator.context.device_id = str(communicator.local_rank)
    across_ranks.shared = communicator
    return communicator


def current_communicator() -> Communicator | None:
    """The one that `create_communicator` last made, or None."""
    return cast(Communicator | None, across_ranks.shared)


def single_or_rankzero() -> bool:
    """Whether this process is the one that is to write files and logs."""
    communicator = current_communicator()
    return communicator is None or communicator.rank == 0
