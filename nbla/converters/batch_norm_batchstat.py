"""Batch normalisation with its running statistics."""

from __future__ import annotations

from nbla._core import Function, Variable
from nbla.converters._normalization import normalization_inputs
from nbla.converters.graph_converter import FunctionModifier, Replacement, rebuild, spread


class BatchNormBatchStatModifier(FunctionModifier):
    """Makes every normalisation that has running statistics use them, and leave them as they are."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if f.name == "MeanSubtraction":
            return rebuild(f, inputs, update_running_mean=False)
        if not f.arguments.get("batch_stat"):
            return None
        if f.name == "FusedConvolution":
            return rebuild(f, spread(f, inputs), batch_stat=False)
        *_, mean, variance = normalization_inputs(f, inputs)
        if mean is None or variance is None:
            return None
        arguments = {**f.arguments, "batch_stat": False}
        return [self._call_function(f.name, spread(f, inputs), arguments), mean, variance]
