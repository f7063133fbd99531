"""Joining batch normalisation, a sum and ReLU."""

from __future__ import annotations

from nbla import functions as F
from nbla._core import Function, Variable
from nbla.converters.graph_converter import FunctionModifier, Replacement


class FusedBatchNormalizationModifier(FunctionModifier):
    """Replaces ``relu(batch_normalization(x) + z)`` by one function over the same parameters."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        add = self._sole_source(f.inputs[0], inputs[0], ["Add2"]) if f.name == "ReLU" else None
        old_add = f.inputs[0].parent if add else None
        if not add or not old_add or add.inputs[0].shape != add.inputs[1].shape:
            return None
        for side in (0, 1):
            norm = self._sole_source(old_add.inputs[side], add.inputs[side], ["BatchNormalization"])
            if norm and len(norm.inputs) == 5:
                x, beta, gamma, mean, variance = norm.inputs
                arguments = {key: norm.arguments[key] for key in ("axes", "decay_rate", "eps", "batch_stat")}
                z = add.inputs[1 - side]
                return F.fused_batch_normalization(x, beta, gamma, mean, variance, z, **arguments)
        return None
