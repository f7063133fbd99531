"""Convolutions and their transposes, over any number of spatial axes."""

from __future__ import annotations

import nbla.functions as F
from nbla._core import Variable
from nbla.layers._layer import (
    Ints,
    Rng,
    Transform,
    Weights,
    applied,
    convolution_weights,
    glorot,
    layer_scope,
    or_default,
    positive_size,
    positive_sizes,
    resolve_axis,
    split_channels,
    trainable,
)
from nbla.parameters.initializers import Initializer


def convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    group: int = 1,
    channel_last: bool = False,
    w_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
    name: str | None = None,
) -> Variable:
    """A convolution with ``outmaps`` filters; `nbla.functions.convolution` has the formula.

    ``kernel``, ``pad``, ``stride`` and ``dilation`` have one entry per spatial axis.

    Parameters in ``conv/``: ``W`` (outmaps, channels / group, *kernel), or with ``channel_last``
    (outmaps, *kernel, channels / group), and ``b`` (outmaps,).
    """
    weights = convolution_weights("convolution", inp, outmaps, kernel, base_axis, group, channel_last)
    with layer_scope(name, "conv"):
        w = applied(apply_w, weights.weight(w_init, rng, fix_parameters))
        b = applied(apply_b, weights.bias(b_init, with_bias, fix_parameters))
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)


def deconvolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    group: int = 1,
    channel_last: bool = False,
    output_padding: Ints | None = None,
    w_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
    name: str | None = None,
) -> Variable:
    """A transposed convolution to ``outmaps`` channels, which a ``stride`` makes larger than its input.

    Parameters in ``deconv/``: ``W`` (channels, outmaps / group, *kernel), or with ``channel_last``
    (channels, *kernel, outmaps / group), and ``b`` (outmaps,).
    """
    weights = convolution_weights(
        "deconvolution", inp, outmaps, kernel, base_axis, group, channel_last, transposed=True
    )
    with layer_scope(name, "deconv"):
        w = applied(apply_w, weights.weight(w_init, rng, fix_parameters))
        b = applied(apply_b, weights.bias(b_init, with_bias, fix_parameters))
    return F.deconvolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last, output_padding)


def depthwise_convolution(
    inp: Variable,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    multiplier: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """A convolution of each channel by itself, with ``multiplier`` filters for each.

    Parameters in ``depthwise_conv/``: ``W`` (channels * multiplier, *kernel), ``b`` (channels * multiplier,).
    """
    layer = "depthwise_convolution"
    inmaps = inp.shape[resolve_axis(layer, "base_axis", base_axis, inp.shape)]
    outmaps = inmaps * positive_size(layer, "multiplier", multiplier)
    window = positive_sizes(layer, "kernel", kernel)
    weights = Weights((outmaps, *window), (outmaps,), inmaps, window)
    with layer_scope(name, "depthwise_conv"):
        w = weights.weight(w_init, rng, fix_parameters)
        b = weights.bias(b_init, with_bias, fix_parameters)
    return F.depthwise_convolution(inp, w, b, base_axis, pad, stride, dilation, multiplier)


def depthwise_deconvolution(
    inp: Variable,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    divisor: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """A transposed convolution of each channel by itself; each run of ``divisor`` results is summed.

    Parameters in ``depthwise_deconv/``: ``W`` (channels, *kernel) and ``b`` (channels / divisor,).
    """
    layer = "depthwise_deconvolution"
    inmaps = inp.shape[resolve_axis(layer, "base_axis", base_axis, inp.shape)]
    outmaps = split_channels(layer, inmaps, "divisor", divisor)
    window = positive_sizes(layer, "kernel", kernel)
    # nnabla scales this weight as if the layer kept the number of channels.
    w_init = or_default(w_init, glorot(inmaps, inmaps, rng, window))
    with layer_scope(name, "depthwise_deconv"):
        w = trainable("W", (inmaps, *window), w_init, fix_parameters)
        b = trainable("b", (outmaps,), b_init, fix_parameters) if with_bias else None
    return F.depthwise_deconvolution(inp, w, b, base_axis, pad, stride, dilation, divisor)


def deformable_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    offset: Variable,
    mask: Variable | None = None,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    group: int = 1,
    deformable_group: int = 1,
    channel_last: bool = False,
    w_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
    name: str | None = None,
) -> Variable:
    """A 2-D convolution whose taps are moved by ``offset`` and weighted by ``mask``.

    Parameters in ``deformable_conv/``: ``W`` and ``b``, as for `convolution`.
    """
    weights = convolution_weights(
        "deformable_convolution", inp, outmaps, kernel, base_axis, group, channel_last
    )
    with layer_scope(name, "deformable_conv"):
        w = applied(apply_w, weights.weight(w_init, rng, fix_parameters))
        b = applied(apply_b, weights.bias(b_init, with_bias, fix_parameters))
    return F.deformable_convolution(
        inp, w, offset, mask, b, base_axis, pad, stride, dilation, group, deformable_group, channel_last
    )
