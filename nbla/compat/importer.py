"""Importing by the second names of `aliases`. Each gives the very module that it stands for, not a copy."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from nbla.compat.aliases import ALIASES, ROOTS, home_of


class _AliasImporter:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        root, dot, _ = name.partition(".")
        if root not in ROOTS or not dot or home_of(name) == name:
            return None
        home = importlib.util.find_spec(home_of(name))
        if home is None:
            return None
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=home.origin, loader_state=home)
        spec.submodule_search_locations = home.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder: it would overwrite the ``__spec__`` of a module returned here."""

    def exec_module(self, placeholder: ModuleType) -> None:
        sys.modules[placeholder.__name__] = importlib.import_module(home_of(placeholder.__name__))

    def get_code(self, name: str) -> CodeType | None:
        """Serves ``python -m``."""
        spec: Any = self.find_spec(name)
        code: CodeType | None = spec.loader_state.loader.get_code(home_of(name))
        return code


def install() -> None:
    """Make the second names importable."""
    sys.meta_path.insert(0, _AliasImporter())
    publish("nbla")


def publish(root: str) -> None:
    """Make the top-level name ``root`` stand for its package.

    An import that misses ``sys.modules`` ends by binding the module in its parent. That would replace
    functions such as ``nbla.grad``, which share a module's name, so those modules are entered at once.
    """
    package = sys.modules[root] = importlib.import_module(ROOTS[root])
    for name in ALIASES.keys() & vars(package).keys():
        sys.modules[f"{root}.{name}"] = importlib.import_module(home_of(f"{root}.{name}"))


def on_demand(package: str) -> Callable[[str], ModuleType]:
    """A ``__getattr__`` that imports the modules of ``package``, a second name, when they are first used."""

    def get_attribute(name: str) -> ModuleType:
        module = f"{package}.{name}"
        if name.startswith("__") or not name.isidentifier() or importlib.util.find_spec(module) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(module)

    return get_attribute
