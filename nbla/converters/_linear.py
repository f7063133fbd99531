"""Which channels each weight of a linear function joins, whatever the function and its layout."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbla._core import Function, Variable
from nbla.converters.graph_converter import values_of

LINEAR_FUNCTIONS = (
    "Convolution",
    "Deconvolution",
    "DepthwiseConvolution",
    "DepthwiseDeconvolution",
    "Affine",
)


class Linear(NamedTuple):
    """One of `LINEAR_FUNCTIONS`. The channels of an affine are all its axes from ``base_axis`` on, as one."""

    function: Function
    x: Variable
    weight: Variable
    bias: Variable | None

    @classmethod
    def of(cls, f: Function, inputs: list[Variable]) -> Linear:
        x, weight, *bias = inputs
        return cls(f, x, weight, bias[0] if bias else None)

    def is_constant(self) -> bool:
        """Whether its weight and bias are stored values, and not computed by the graph."""
        return not self.weight.parent and not (self.bias and self.bias.parent)

    def channel_axes(self, ndim: int) -> range:
        """Those of its input or output, which has ``ndim`` axes."""
        arguments = self.function.arguments
        first = ndim - 1 if arguments.get("channel_last") else arguments["base_axis"] % self.x.ndim
        return range(first, ndim if self.function.name == "Affine" else first + 1)

    def bias_shape(self) -> tuple[int, ...]:
        shape = self.function.outputs[0].shape
        return self.bias.shape if self.bias else tuple(shape[axis] for axis in self.channel_axes(len(shape)))

    def bias_values(self) -> NDArray[np.float64]:
        """The bias as a vector, zeros if there is none."""
        return (values_of(self.bias) if self.bias else np.zeros(self.bias_shape())).ravel()

    def per_channel(self, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any] | None:
        """``values``, which broadcast to an input or output of ``shape``, as one for each channel.

        None if they vary along another axis.
        """
        axes = self.channel_axes(len(shape))
        if any(size > 1 and axis not in axes for axis, size in enumerate(values.shape)):
            return None
        sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        return np.broadcast_to(values, sizes).ravel()

    def channels(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The input channel and the output channel of each weight, as arrays that broadcast to it."""
        name, arguments, shape = self.function.name, self.function.arguments, self.weight.shape
        indices = np.indices(shape, sparse=True)
        first = indices[0]
        if name == "Affine":
            return first, np.arange(math.prod(shape[1:])).reshape(1, *shape[1:])
        if name == "DepthwiseConvolution":
            return first // arguments["multiplier"], first
        if name == "DepthwiseDeconvolution":
            return first, first // arguments["divisor"]
        axis = -1 if arguments["channel_last"] else 1
        second = first // (shape[0] // arguments["group"]) * shape[axis] + indices[axis]
        return (second, first) if name == "Convolution" else (first, second)

    def output_axes(self) -> list[int]:
        """The axes of the weight that count output channels; in a deconvolution, those within a group."""
        if self.function.name == "Affine":
            return list(range(1, self.weight.ndim))
        if self.function.name == "Deconvolution":
            return [self.weight.ndim - 1 if self.function.arguments["channel_last"] else 1]
        return [0]

    def least_by_output(self, terms: NDArray[Any]) -> NDArray[Any]:
        """For each output channel, the least of the ``terms``, which broadcast to the weight, that it has."""
        outputs, terms = np.broadcast_arrays(self.channels()[1], terms)
        least = np.full(math.prod(self.bias_shape()), np.inf)
        np.minimum.at(least, outputs.ravel(), terms.ravel())
        return least

    def sum_by_output(self, terms: NDArray[Any]) -> NDArray[Any]:
        """For each output channel, the sum of those ``terms`` that lie where its weights do."""
        outputs = np.broadcast_to(self.channels()[1], terms.shape)
        return np.bincount(outputs.ravel(), terms.ravel(), math.prod(self.bias_shape()))
