"""Layers whose weights are binary, or become powers of two a share at a time.

Each keeps a real-valued weight ``W`` for the solver, and computes with a coarse version of it.
"""

from __future__ import annotations

import nbla.functions as F
from nbla._core import Variable
from nbla.layers._layer import (
    Ints,
    Rng,
    affine_weights,
    convolution_weights,
    layer_scope,
    or_default,
    untrained,
)
from nbla.parameters.initializers import Initializer


def binary_connect_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Initializer = None,
    wb_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """`affine` with the weight ``sign(W)``, in which a zero counts as ``quantize_zero_to``.

    Parameters in ``bicon_affine/``: ``W``, ``Wb`` (which each forward sets to the signs) and ``b``.
    """
    weights = affine_weights("binary_connect_affine", inp, n_outmaps, base_axis)
    with layer_scope(name, "bicon_affine"):
        w = weights.weight(w_init, rng, fix_parameters)
        signs = untrained("Wb", weights.shape, or_default(wb_init, weights.default(rng)))
        b = weights.bias(b_init, with_bias, fix_parameters)
    return F.binary_connect_affine(inp, w, signs, b, base_axis, quantize_zero_to)


def binary_connect_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Initializer = None,
    wb_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """`convolution` with the weight ``sign(W)``, in which a zero counts as ``quantize_zero_to``.

    Parameters in ``bicon_conv/``: ``W``, ``Wb`` (which each forward sets to the signs) and ``b``.
    """
    weights = convolution_weights("binary_connect_convolution", inp, outmaps, kernel, base_axis, group)
    with layer_scope(name, "bicon_conv"):
        w = weights.weight(w_init, rng, fix_parameters)
        signs = untrained("Wb", weights.shape, or_default(wb_init, weights.default(rng)))
        b = weights.bias(b_init, with_bias, fix_parameters)
    return F.binary_connect_convolution(
        inp, w, signs, b, base_axis, pad, stride, dilation, group, quantize_zero_to
    )


def binary_weight_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Initializer = None,
    wb_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """`affine` with the weight ``alpha * sign(W)``, where alpha is the mean of ``|W|`` for each output.

    Parameters in ``bwn_affine/``: ``W``, ``Wb`` and ``alpha`` (which each forward sets) and ``b``.
    """
    weights = affine_weights("binary_weight_affine", inp, n_outmaps, base_axis)
    with layer_scope(name, "bwn_affine"):
        w = weights.weight(w_init, rng, fix_parameters)
        signs = untrained("Wb", weights.shape, or_default(wb_init, weights.default(rng)))
        alpha = untrained("alpha", weights.bias_shape)
        b = weights.bias(b_init, with_bias, fix_parameters)
    return F.binary_weight_affine(inp, w, signs, alpha, b, base_axis, quantize_zero_to)


def binary_weight_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    group: int = 1,
    quantize_zero_to: float = 1.0,
    w_init: Initializer = None,
    wb_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """`convolution` with the weight ``alpha * sign(W)``, where alpha is the mean of ``|W|`` for each output.

    Parameters in ``bwn_conv/``: ``W``, ``Wb`` and ``alpha`` (which each forward sets) and ``b``.
    """
    weights = convolution_weights("binary_weight_convolution", inp, outmaps, kernel, base_axis, group)
    with layer_scope(name, "bwn_conv"):
        w = weights.weight(w_init, rng, fix_parameters)
        signs = untrained("Wb", weights.shape, or_default(wb_init, weights.default(rng)))
        alpha = untrained("alpha", weights.bias_shape)
        b = weights.bias(b_init, with_bias, fix_parameters)
    return F.binary_weight_convolution(
        inp, w, signs, alpha, b, base_axis, pad, stride, dilation, group, quantize_zero_to
    )


def inq_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    num_bits: int = 4,
    inq_iterations: Ints = (),
    selection_algorithm: str = "random",
    seed: int = -1,
    w_init: Initializer = None,
    i_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """`affine` with incremental quantisation: more and more weights freeze as ``num_bits``-bit powers of two.

    At each step in ``inq_iterations`` half of the free weights freeze, and at the last one all do.
    ``selection_algorithm`` is ``"random"`` or ``"largest_abs"``.

    Parameters in ``inq_affine/``: ``W``, ``I`` (1 where a weight is frozen) and ``b``.
    """
    weights = affine_weights("inq_affine", inp, n_outmaps, base_axis)
    with layer_scope(name, "inq_affine"):
        w = weights.weight(w_init, rng, fix_parameters)
        frozen = untrained("I", weights.shape, i_init)
        b = weights.bias(b_init, with_bias, fix_parameters)
    schedule = num_bits, inq_iterations, selection_algorithm, seed
    return F.inq_affine(inp, w, frozen, b, base_axis, *schedule)


def inq_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    group: int = 1,
    num_bits: int = 4,
    inq_iterations: Ints = (),
    selection_algorithm: str = "random",
    seed: int = -1,
    w_init: Initializer = None,
    i_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """`convolution` with incremental quantisation of its weight, as `inq_affine` describes.

    Parameters in ``inq_conv/``: ``W``, ``I`` (1 where a weight is frozen) and ``b``.
    """
    weights = convolution_weights("inq_convolution", inp, outmaps, kernel, base_axis, group)
    with layer_scope(name, "inq_conv"):
        w = weights.weight(w_init, rng, fix_parameters)
        frozen = untrained("I", weights.shape, i_init)
        b = weights.bias(b_init, with_bias, fix_parameters)
    schedule = num_bits, inq_iterations, selection_algorithm, seed
    return F.inq_convolution(inp, w, frozen, b, base_axis, pad, stride, dilation, group, *schedule)
