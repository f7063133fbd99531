"""Convolutions and their transposes, over any number of spatial axes."""

from __future__ import annotations

import nbla.functions as F
from nbla._core import Variable
from nbla.initializer import Initializer
from nbla.parametric_functions._layer import Ints, Rng, Transform, applied, convolution_weights, layer_scope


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
