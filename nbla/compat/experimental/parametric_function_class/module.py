"""The base of layers and models whose parameters are attributes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from nbla._core import Variable
from nbla.formats import Target, describe
from nbla.modules.containers import children_within, contained
from nbla.parameters.initializers import Initializer
from nbla.parameters.loading import overwrite, read_variables
from nbla.parameters.registry import get_parameter_or_create, parameter_scope, save_parameters


def new_parameter(name: str, shape: Sequence[int], initializer: Initializer, need_grad: bool) -> Variable:
    """A parameter that joins no scope."""
    with parameter_scope("", OrderedDict()):
        return get_parameter_or_create(name, shape, initializer, need_grad)


def _in_attributes(module: Module) -> dict[str, Module]:
    return {name: value for name, value in vars(module).items() if isinstance(value, Module)}


class Module:
    """Its parameters are its attributes that are Variables, and those of its attributes that are Modules.

    Both are also found in lists, tuples and dictionaries, as ``attribute.key``.
    """

    def get_modules(self, memo: set[Module] | None = None, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and those inside it, each once, with the attributes that lead to it."""
        seen = set() if memo is None else memo
        children = children_within(self, Module, _in_attributes)

        def descend(path: str, module: Module) -> Iterator[tuple[str, Module]]:
            if module not in seen:
                seen.add(module)
                yield path, module
                for name, child in children(module):
                    yield from descend(f"{path}/{name}" if path else name, child)

        return descend(prefix, self)

    def get_parameters(self, grad_only: bool = True) -> OrderedDict[str, Variable]:
        """The parameters by name: ``/W`` for its own, ``layer/W`` for those of the attribute ``layer``."""
        modules = list(self.get_modules())
        found = OrderedDict(
            (f"{prefix}/{name}", value)
            for prefix, module in modules
            for name, value in vars(module).items()
            if isinstance(value, Variable)
        )
        listed = set(found.values())
        for prefix, module in modules:
            # A function's result is no parameter.
            leaves = contained(vars(module), Variable, lambda x: x.parent is None and x not in listed)
            for name, value in leaves.items():
                if value not in listed:
                    listed.add(value)
                    found[f"{prefix}/{name}"] = value
        return OrderedDict((name, value) for name, value in found.items() if value.need_grad or not grad_only)

    def _by_stored_name(self, grad_only: bool) -> dict[str, Variable]:
        return {name.lstrip("/"): value for name, value in self.get_parameters(grad_only).items()}

    def save_parameters(self, path: Target, grad_only: bool = False) -> None:
        """Save what `get_parameters` lists, as `nbla.save_parameters` does."""
        save_parameters(path, self._by_stored_name(grad_only), ".h5")

    def load_parameters(self, path: Target) -> None:
        """Overwrite the parameters that the file holds. If that fails, nothing changes."""
        stored, own = read_variables(path), self._by_stored_name(grad_only=False)
        if unknown := [name for name in stored if name not in own]:
            raise ValueError(f"cannot load {describe(path)}: {type(self).__name__} has no {unknown[0]!r}")
        overwrite({name: own[name] for name in stored}, stored, path)
