"""Batch normalisation as one product and one sum."""

from __future__ import annotations

from nbla._core import Function, Variable
from nbla.converters._normalization import scale_and_shift
from nbla.converters.graph_converter import FunctionModifier, Replacement


class BatchNormalizationSelfFoldingModifier(FunctionModifier):
    """Replaces each batch normalisation by ``c0 x + c1``, from its running statistics.

    Args:
        name: The scope of the new parameters.
    """

    def __init__(self, name: str = "bn-self-folding") -> None:
        super().__init__()
        self._name = name

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        norm = scale_and_shift(f, inputs)
        if norm is None:
            return None
        suffix = f"{self._name}-{self._number(self._name, norm.sources)}"
        c0, c1 = (
            self._parameter(f"{self._name}/{leaf}-{suffix}", values, inputs[1], norm.sources)
            for leaf, values in (("c0", norm.scale), ("c1", norm.shift))
        )
        return c0 * inputs[0] + c1
