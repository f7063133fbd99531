"""`Sequential`: modules that feed one another."""

from __future__ import annotations

from typing import Any

from nbla.modules.module import FREE_NAMES, Module


class Sequential(Module):
    """A chain of modules, each given alone, as a ``(name, module)`` pair, or by keyword.

    One given alone is named for its class and place, as in ``conv_bn_0``.
    """

    def __init__(self, *args: Module | tuple[str, Module], **kwargs: Module) -> None:
        for place, layer in enumerate([*args, *kwargs.items()]):
            name, module = layer if isinstance(layer, tuple) and len(layer) == 2 else (None, layer)
            if not isinstance(module, Module):
                raise TypeError(f"Sequential: layer {place} must be a Module, got {type(module).__name__}")
            name = f"{module.name}_{place}" if name is None else name
            if name in self.submodules or (hasattr(self, name) and name not in FREE_NAMES):
                raise ValueError(f"Sequential: layer {place} cannot be named {name!r}, which is taken")
            setattr(self, name, module)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Give each module the outputs of the one before, and all of them the keyword arguments."""
        result = args[0] if len(args) == 1 else args
        for module in self.submodules.values():
            result = module(*args, **kwargs)
            args = result if isinstance(result, tuple) else (result,)
        return result
