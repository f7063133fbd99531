"""The older spelling of `nbla.ext_utils.get_extension_context`."""

from typing import Any

from nbla._core import Context
from nbla.devices.choice import get_extension_context


def extension_context(extension_name: str = "cpu", **kw: Any) -> Context:
    """The context that `get_extension_context` gives for the same arguments."""
    return get_extension_context(extension_name, **kw)
