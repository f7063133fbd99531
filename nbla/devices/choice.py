"""Choose a device by name."""

import importlib
from types import ModuleType
from typing import Any

from nbla._core import Context

_EXTENSIONS = ("cpu", "cuda", "cudnn")


def import_extension_module(ext_name: str) -> ModuleType:
    """The module ``nnabla_ext.<ext_name>``."""
    name = "cudnn" if ext_name == "cuda.cudnn" else ext_name  # Its spelling in the oldest programs.
    if name not in _EXTENSIONS:
        raise ModuleNotFoundError(
            f"there is no extension {ext_name!r}; choose one of {', '.join(_EXTENSIONS)}",
            name=f"nnabla_ext.{ext_name}",
        )
    return importlib.import_module(f"{__package__}.{name}")


def list_extensions() -> list[str]:
    """The names of the extensions whose device is present."""
    return [name for name in _EXTENSIONS if import_extension_module(name).is_available()]


def get_extension_context(ext_name: str, **kw: Any) -> Context:
    """A context for `set_default_context` or `context_scope`.

    Args:
        ext_name: ``"cpu"``, ``"cuda"`` or ``"cudnn"``. Without a GPU the last two give a CPU context and
            one warning, or an error if the environment has ``NBLA_REQUIRE_GPU=1``.
        **kw: ``device_id``, and ``type_config``, which is ``"float"`` or ``"half"``.
    """
    context: Context = import_extension_module(ext_name).context(**kw)
    return context
