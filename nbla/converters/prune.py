"""Zeroing the channels whose weights are small."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nbla._core import Function, Variable
from nbla.converters._linear import LINEAR_FUNCTIONS, Linear
from nbla.converters.graph_converter import FunctionModifier, Replacement, rebuild, values_of


class PruningModifier(FunctionModifier):
    """Zeroes the weights and the bias of each weak output channel, in copies of the parameters.

    Args:
        pruning_threshold: A channel is weak if the sum of the squares of its weights is below this.
        functions_to_prune: The types of function to prune.
        channel_last: Has no effect, because each function tells its own layout.
    """

    def __init__(
        self,
        pruning_threshold: float,
        functions_to_prune: Iterable[str] = LINEAR_FUNCTIONS,
        channel_last: bool = False,
    ) -> None:
        super().__init__()
        self._threshold = pruning_threshold
        self._kinds = {functions_to_prune} if isinstance(functions_to_prune, str) else set(functions_to_prune)
        if unknown := self._kinds.difference(LINEAR_FUNCTIONS):
            raise ValueError(f"functions_to_prune must be among {LINEAR_FUNCTIONS}, got {sorted(unknown)}")

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if f.name not in self._kinds or not (layer := Linear.of(f, inputs)).is_constant():
            return None
        _, x, weight, bias = layer
        values = values_of(weight)
        weak = layer.sum_by_output(values**2) < self._threshold
        values = np.where(weak[layer.channels()[1]], 0, values)
        pruned = [self._parameter(self._beside(weight, "w-pruned"), values, weight, weight)]
        if bias:
            values = np.where(weak, 0, layer.bias_values()).reshape(bias.shape)
            pruned.append(self._parameter(self._beside(weight, "b-pruned"), values, bias, (weight, bias)))
        return rebuild(f, [x, *pruned])
