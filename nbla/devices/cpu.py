"""The processor as a device."""

from typing import Any

from nbla import _core
from nbla._core import Context
from nbla.base.version import API_VERSION
from nbla.graph.context import array_classes as array_classes

__version__ = API_VERSION

_BACKENDS = {"float": ["cpu:float"], "half": ["cpu:half", "cpu:float"]}


def is_available() -> bool:
    return True


def context(type_config: str = "float", **kw: Any) -> Context:
    """A CPU context that stores results as ``"float"`` or ``"half"``. Other keywords are ignored."""
    if type_config not in _BACKENDS:
        raise ValueError(f"type_config must be 'float' or 'half', got {type_config!r}")
    return Context(list(_BACKENDS[type_config]), array_classes()[0], "")


def get_device_count() -> int:
    """All cores together are one device."""
    return 1


def get_devices() -> list[str]:
    return ["0"]


def synchronize(**kw: Any) -> None:
    """Return at once: work on the CPU has ended when the call that started it returns."""


def device_synchronize(device: str) -> None:
    """Return at once, as `synchronize` does."""


def clear_memory_cache() -> None:
    """Give the memory that the allocator holds for reuse back to the system."""
    _core.clear_memory_cache()
