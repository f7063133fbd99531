"""What programs written for a CUDA device import. Without a GPU, they run on the CPU."""

import functools
import os
from typing import Any

from nbla._core import Context
from nbla.ext import cpu
from nbla.ext.cpu import __version__, array_classes, clear_memory_cache, device_synchronize, synchronize
from nbla.ext.cuda import nvtx
from nbla.logger import logger

__all__ = [
    "StreamEventHandler",
    "__version__",
    "array_classes",
    "clear_memory_cache",
    "context",
    "device_synchronize",
    "get_device_count",
    "get_devices",
    "is_available",
    "nvtx",
    "synchronize",
]


def get_devices() -> list[str]:
    """The ids of the GPUs that this build can use."""
    return []


def get_device_count() -> int:
    return len(get_devices())


def is_available() -> bool:
    return get_device_count() > 0


@functools.cache
def _warn_once() -> None:
    logger.warning(
        "A GPU context was asked for, but nbla has no GPU to use, so this program runs on the CPU. "
        "Set NBLA_REQUIRE_GPU=1 to make that an error."
    )


def context(device_id: int | str = 0, type_config: str = "float", **kw: Any) -> Context:
    """A CPU context, with one warning per process; a RuntimeError if ``NBLA_REQUIRE_GPU=1`` is set."""
    if os.environ.get("NBLA_REQUIRE_GPU", "") not in ("", "0"):
        raise RuntimeError(
            "a GPU context was asked for and NBLA_REQUIRE_GPU is set, but nbla has no GPU to use"
        )
    fallback = cpu.context(type_config)
    _warn_once()
    return fallback


class StreamEventHandler:
    """Keeps the host from running ahead of a device's queue. The CPU has no queue, so nothing waits."""

    def __init__(self, device_id: int | str = -1) -> None:
        self.device_id = device_id

    def add_default_stream_event(self) -> None:
        """Mark the end of the work queued so far."""

    def event_synchronize(self) -> None:
        """Wait for the work before the last mark."""

    def default_stream_synchronize(self) -> None:
        """Wait for all queued work."""

    def stream_synchronize(self) -> None:
        """Wait for the work on this handler's own stream."""
