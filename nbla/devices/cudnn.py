"""The name by which most programs ask for a GPU. It is the same device as `nbla.devices.cuda`."""

from typing import Any

from nbla._core import Context
from nbla.devices import cuda as _cuda
from nbla.devices.cuda import *  # noqa: F403


def context(device_id: int | str = 0, type_config: str = "float", **kw: Any) -> Context:  # type: ignore[no-redef]
    """As `nbla.devices.cuda.context`."""
    return _cuda._context(["cudnn", "cuda"], device_id, type_config)
