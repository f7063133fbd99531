"""A graph that nothing is trained through."""

from __future__ import annotations

from nbla._core import Function, Variable
from nbla.converters.graph_converter import FunctionModifier, Replacement


class NoGradModifier(FunctionModifier):
    """Copies a graph over twins of its leaves that need no gradient."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        frozen = [x.apply(need_grad=False) if x.parent else x.get_unlinked_variable(False) for x in inputs]
        return self._modify_as_same(f, frozen)
