"""Second names for packages, so that ``nnabla.X`` is the very module ``nbla.X``."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any


class _AliasImporter:
    """Finds and loads the submodules of ``alias`` by importing those of ``package``."""

    def __init__(self, alias: str, package: str) -> None:
        self.alias = alias
        self.package = package

    def real_name(self, name: str) -> str:
        return self.package + name.removeprefix(self.alias)

    def publish(self, name: str) -> None:
        """Import the module behind ``name``, and give every loaded module of the package its second name.

        An import that misses ``sys.modules`` ends by binding the module in its parent. That would
        replace functions such as ``nbla.grad``, which take the name of their own module.
        """
        importlib.import_module(self.real_name(name))
        for real, module in list(sys.modules.items()):
            if real == self.package or real.startswith(self.package + "."):
                sys.modules[self.alias + real.removeprefix(self.package)] = module

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(self.alias + "."):
            return None
        real = importlib.util.find_spec(self.real_name(name))
        if real is None:
            return None
        loader: Any = self
        spec = ModuleSpec(name, loader, origin=real.origin, loader_state=real)
        spec.submodule_search_locations = real.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder: it would overwrite the ``__spec__`` of a module returned here."""

    def exec_module(self, placeholder: ModuleType) -> None:
        self.publish(placeholder.__name__)

    def get_code(self, name: str) -> CodeType | None:
        """Serves ``python -m``."""
        spec: Any = self.find_spec(name)
        code: CodeType | None = spec.loader_state.loader.get_code(self.real_name(name))
        return code


def alias_package(alias: str, package: str) -> None:
    """Make ``alias`` and every name under it import the modules of ``package``."""
    importer = _AliasImporter(alias, package)
    importer.publish(alias)
    sys.meta_path.insert(0, importer)
