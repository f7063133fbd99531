"""Choose a device by name."""

import importlib
import pkgutil
from types import ModuleType
from typing import Any

from nbla import ext
from nbla._core import Context


def _known_extensions() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(ext.__path__))


def import_extension_module(ext_name: str) -> ModuleType:
    """The module ``nnabla_ext.<ext_name>``."""
    name = "cudnn" if ext_name == "cuda.cudnn" else ext_name  # Its spelling in the oldest programs.
    if name not in _known_extensions():
        raise ModuleNotFoundError(
            f"there is no extension {ext_name!r}; choose one of {', '.join(_known_extensions())}",
            name=f"nnabla_ext.{ext_name}",
        )
    return importlib.import_module(f"{ext.__name__}.{name}")


def list_extensions() -> list[str]:
    """The names of the extensions whose device is present."""
    return [name for name in _known_extensions() if import_extension_module(name).is_available()]


def get_extension_context(ext_name: str, **kw: Any) -> Context:
    """A context for `set_default_context` or `context_scope`.

    Args:
        ext_name: ``"cpu"``, ``"cuda"`` or ``"cudnn"``. Without a GPU the last two give a CPU context and
            one warning, or an error if the environment has ``NBLA_REQUIRE_GPU=1``.
        **kw: ``device_id``, and ``type_config``, which is ``"float"`` or ``"half"``.
    """
    context: Context = import_extension_module(ext_name).context(**kw)
    return context
