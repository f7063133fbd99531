"""Taking fused batch normalisation apart."""

from __future__ import annotations

from nbla._core import Function, Variable
from nbla.converters.graph_converter import FunctionModifier, Replacement, as_list
from nbla.functions import bases


class UnfusedBatchNormalizationModifier(FunctionModifier):
    """Replaces each fused batch normalisation by its three steps, over the same parameters."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if f.name != "FusedBatchNormalization":
            return None
        x, beta, gamma, mean, variance, *z = inputs
        arguments = {key: value for key, value in f.arguments.items() if key != "nonlinearity"}
        h, *statistics = as_list(
            bases.batch_normalization(x, beta, gamma, mean, variance, **arguments, n_outputs=len(f.outputs))
        )
        return [bases.relu(h + z[0] if z else h), *statistics]
