"""A copy of a graph, over other inputs."""

from __future__ import annotations

from collections.abc import Mapping

from nbla._core import Function, Variable
from nbla.converters.graph_converter import FunctionModifier, Replacement


class IdentityModifier(FunctionModifier):
    """Copies a graph. The copy shares its parameters.

    Args:
        inputs: For each variable to replace, the one to read instead, which may have another shape.
        copy_value: Give the new variables the values of the old ones.
    """

    def __init__(self, inputs: Mapping[Variable, Variable] = {}, copy_value: bool = False) -> None:
        super().__init__()
        self._inputs = dict(inputs)
        self._copy_value = copy_value

    def _begin(self, outputs: list[Variable]) -> None:
        for old, new in self._inputs.items() if self._copy_value else ():
            if old.shape != new.shape:
                raise ValueError(f"IdentityModifier: copy_value needs shape {old.shape}, got {new.shape}")
            new.d = old.data.get_data("r")

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        replaced = [self._inputs.get(old, new) for old, new in zip(f.inputs, inputs, strict=True)]
        return self._modify_as_same(f, replaced)
