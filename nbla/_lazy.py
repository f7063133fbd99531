"""Modules that are attributes of a package, but are imported only when they are first used."""

import importlib
from collections.abc import Callable
from types import ModuleType


def on_demand(package: str, *modules: str) -> Callable[[str], ModuleType]:
    """A ``__getattr__`` for ``package``, which gives each of ``modules`` under the last part of its name."""
    by_attribute = {module.rpartition(".")[2]: f"{package}.{module}" for module in modules}

    def get_attribute(name: str) -> ModuleType:
        if name not in by_attribute:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(by_attribute[name])

    return get_attribute
