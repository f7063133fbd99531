"""Attributes of a module that are computed when they are read or assigned."""

import sys
from types import ModuleType


def add_properties(module_name: str, **properties: property) -> None:
    """A module's ``__getattr__`` would not do, since it sees no assignment."""

    def list_names(module: ModuleType) -> list[str]:
        return [*vars(module), *properties]

    sys.modules[module_name].__class__ = type("module", (ModuleType,), {**properties, "__dir__": list_names})
