"""What the linear layers share."""

from __future__ import annotations

from nbla.base.iterables import rereadable
from nbla.compat.experimental.parametric_function_class.module import Module, new_parameter
from nbla.layers._layer import Ints, Rng, Weights, or_default, positive_size, positive_sizes, split_channels
from nbla.parameters.initializers import Initializer


class LinearLayer(Module):
    """A layer with a weight ``W`` and a bias ``b``, which may be None."""

    def _create(
        self,
        weights: Weights,
        w_init: Initializer,
        b_init: Initializer,
        fixed: bool,
        rng: Rng,
        with_bias: bool,
    ) -> None:
        self.W = new_parameter("W", weights.shape, or_default(w_init, weights.default(rng)), not fixed)
        self.b = new_parameter("b", weights.bias_shape, b_init, not fixed) if with_bias else None


class WindowedLayer(LinearLayer):
    """A convolution or a deconvolution."""

    _transposed = False

    def __init__(
        self,
        inmaps: int,
        outmaps: int,
        kernel: Ints,
        pad: Ints | None = None,
        stride: Ints | None = None,
        dilation: Ints | None = None,
        group: int = 1,
        w_init: Initializer = None,
        b_init: Initializer = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Rng = None,
        with_bias: bool = True,
    ) -> None:
        layer = type(self).__name__
        inmaps, outmaps = positive_size(layer, "inmaps", inmaps), positive_size(layer, "outmaps", outmaps)
        window = positive_sizes(layer, "kernel", kernel)
        filters, channels = (inmaps, outmaps) if self._transposed else (outmaps, inmaps)
        shape = (filters, split_channels(layer, channels, "group", group), *window)
        self._create(
            Weights(shape, (outmaps,), inmaps, window), w_init, b_init, fix_parameters, rng, with_bias
        )
        self.base_axis = base_axis
        self.pad = rereadable(pad)
        self.stride = rereadable(stride)
        self.dilation = rereadable(dilation)
        self.group = group
