"""Taking functions out of a graph."""

from __future__ import annotations

from collections.abc import Iterable

from nbla import functions as F
from nbla._core import Function, Variable
from nbla.converters.graph_converter import FunctionModifier, Replacement


class RemoveFunctionModifier(FunctionModifier):
    """Replaces each function whose type is in ``rm_funcs``, such as ``"Dropout"``, by its first input."""

    def __init__(self, rm_funcs: Iterable[str] = ()) -> None:
        super().__init__()
        self._rm_funcs = {rm_funcs} if isinstance(rm_funcs, str) else set(rm_funcs)

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if f.info.type_name not in self._rm_funcs:
            return None
        if not inputs:
            raise ValueError(f"{f.info.type_name} cannot be removed, because it has no input to pass on")
        stops_gradient = f.need_grad and not f.outputs[0].need_grad
        return F.identity(inputs[0]) if stops_gradient else inputs[0]
