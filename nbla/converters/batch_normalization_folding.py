"""Folding batch normalisation into the weights of the linear function beside it."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbla._core import Function, Variable
from nbla.converters._linear import LINEAR_FUNCTIONS, Linear
from nbla.converters._normalization import scale_and_shift
from nbla.converters.graph_converter import FunctionModifier, Replacement, rebuild, values_of
from nbla.parameters.registry import get_parameter


class AddBiasModifier(FunctionModifier):
    """Gives a bias of zeros to each convolution, deconvolution and affine that has none."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if f.name not in LINEAR_FUNCTIONS or len(inputs) > 2:
            return None
        x, weight = inputs
        zeros = np.zeros(Linear.of(f, inputs).bias_shape())
        name = self._beside(weight, "b")
        registered = get_parameter(name)
        if registered and (registered.shape != zeros.shape or values_of(registered).any()):
            name += "-added"  # Another use of the weight has a bias of its own.
        return rebuild(f, [x, weight, self._parameter(name, zeros, weight, weight)])


class _Folding(FunctionModifier):
    def __init__(self, channel_last: bool = False) -> None:
        """``channel_last`` has no effect, because each function tells its own layout."""
        super().__init__()

    def _fold(self, layer: Linear, weight: NDArray[Any], bias: NDArray[Any], sources: Hashable) -> Any:
        old = layer.weight
        sources = (old, layer.bias, sources)
        new_weight = self._parameter(self._beside(old, "w-folded"), weight, old, sources)
        new_bias = self._parameter(
            self._beside(old, "b-folded"), bias.reshape(layer.bias_shape()), old, sources
        )
        return rebuild(layer.function, [layer.x, new_weight, new_bias])


class BatchNormalizationFoldingModifierInner(_Folding):
    """``scale (W x + b) + shift = (scale W) x + (scale b + shift)``."""

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        norm = scale_and_shift(f, inputs)
        source = norm and self._sole_source(f.inputs[0], inputs[0], LINEAR_FUNCTIONS)
        if not norm or not source:
            return None
        layer = Linear.of(source, source.inputs)
        scale, shift = (layer.per_channel(values, inputs[0].shape) for values in (norm.scale, norm.shift))
        if scale is None or shift is None or not layer.is_constant():
            return None
        weight = values_of(layer.weight) * scale[layer.channels()[1]]
        return self._fold(layer, weight, layer.bias_values() * scale + shift, norm.sources)


class BatchNormalizationFoldingOppositeModifierInner(_Folding):
    """``W (scale x + shift) + b = (W scale) x + (W shift + b)``.

    This holds only if every output sees every weight, which padding and deconvolution prevent.
    """

    def modify(self, f: Function, inputs: list[Variable]) -> Replacement:
        if f.name not in ("Convolution", "DepthwiseConvolution", "Affine") or any(f.arguments.get("pad", ())):
            return None
        source = self._sole_source(f.inputs[0], inputs[0], ["BatchNormalization"])
        norm = source and scale_and_shift(source, source.inputs)
        if not norm or not source:
            return None
        layer = Linear.of(f, [source.inputs[0], *inputs[1:]])
        scale, shift = (layer.per_channel(values, inputs[0].shape) for values in (norm.scale, norm.shift))
        if scale is None or shift is None or not layer.is_constant():
            return None
        weight, channel = values_of(layer.weight), layer.channels()[0]
        bias = layer.bias_values() + layer.sum_by_output(weight * shift[channel])
        return self._fold(layer, weight * scale[channel], bias, norm.sources)


class BatchNormalizationFoldingModifier(list[FunctionModifier]):
    """Folds each batch normalisation, with its running statistics, into the linear function before it.

    It leaves a normalisation in place where the result would differ or a layer would run twice: when the
    graph computes the weight, when the normalised axis is not the channel axis, or when something else reads
    the value between the two. With ``opposite``, the function after it must be an affine or an unpadded
    convolution.

    Args:
        opposite: Fold into the function after it instead.
        channel_last: Has no effect, because each function tells its own layout.
    """

    def __init__(self, opposite: bool = False, channel_last: bool = False) -> None:
        if opposite:
            super().__init__([BatchNormalizationFoldingOppositeModifierInner()])
        else:
            super().__init__([BatchNormalizationFoldingModifierInner()])
