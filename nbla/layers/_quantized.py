"""Layers that quantise or prune their weight and bias in each forward.

The solver trains the real-valued ``W`` and ``b``. The values that the layer computes with are written to the
parameters ``W_q`` and ``b_q``, so a saved model holds them too. Arguments that end in ``_w`` are for the
weight, and those that end in ``_b`` for the bias.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

import nbla.functions as F
from nbla._core import NdArray, Variable
from nbla.layers._layer import (
    Ints,
    Rng,
    Weights,
    affine_weights,
    convolution_weights,
    layer_scope,
    or_default,
    trainable,
    untrained,
)
from nbla.parameters.initializers import ConstantInitializer, Initializer
from nbla.parameters.registry import get_parameter_or_create

# Given a parameter, and in a list the array to write to.
_Quantizer: TypeAlias = Callable[[Variable, list[NdArray]], Variable] | None


def _quantized(
    key: str, shape: Ints, init: Initializer, quantizer: _Quantizer, fix_parameters: bool
) -> Variable:
    real = trainable(key, shape, init, fix_parameters)
    if quantizer is None:
        return real
    result = quantizer(real, [untrained(f"{key}_q", shape, init).data])
    result.persistent = True
    return result


def _weight_and_bias(
    weights: Weights,
    quantizers: tuple[_Quantizer, _Quantizer],
    w_init: Initializer,
    b_init: Initializer,
    rng: Rng,
    with_bias: bool,
    fix_parameters: bool,
) -> tuple[Variable, Variable | None]:
    for_w, for_b = quantizers
    w = _quantized("W", weights.shape, or_default(w_init, weights.default(rng)), for_w, fix_parameters)
    return w, _quantized("b", weights.bias_shape, b_init, for_b, fix_parameters) if with_bias else None


def _fixed_point(enabled: bool, sign: bool, n: int, delta: float, ste_fine_grained: bool) -> _Quantizer:
    def quantize(x: Variable, outputs: list[NdArray]) -> Variable:
        return F.fixed_point_quantize(x, sign, n, delta, ste_fine_grained=ste_fine_grained, outputs=outputs)

    return quantize if enabled else None


def _pow2(enabled: bool, sign: bool, with_zero: bool, n: int, m: int, ste_fine_grained: bool) -> _Quantizer:
    def quantize(x: Variable, outputs: list[NdArray]) -> Variable:
        return F.pow2_quantize(x, sign, with_zero, n, m, ste_fine_grained=ste_fine_grained, outputs=outputs)

    return quantize if enabled else None


def _pruning(enabled: bool, rate: float) -> _Quantizer:
    def prune(x: Variable, outputs: list[NdArray]) -> Variable:
        return F.prune(x, rate, outputs=outputs)

    return prune if enabled else None


def _min_max(
    key: str,
    enabled: bool,
    levels: tuple[int, int],
    x_min_max: bool,
    bounds: tuple[Initializer, Initializer],
    ste_fine_grained: bool,
    eps: float,
    fix_parameters: bool,
) -> _Quantizer:
    reach = 2 if key == "w" else 6

    def quantize(x: Variable, outputs: list[NdArray]) -> Variable:
        return min_max_quantize(
            x,
            *levels,
            x_min_max=x_min_max,
            ste_fine_grained=ste_fine_grained,
            eps=eps,
            qr_min_init=or_default(bounds[0], ConstantInitializer(-reach)),
            qr_max_init=or_default(bounds[1], ConstantInitializer(reach)),
            fix_parameters=fix_parameters,
            outputs=outputs,
            name=f"min_max_quantize_{key}",
        )

    return quantize if enabled else None


def min_max_quantize(
    x: Variable,
    ql_min: float | Variable = 0,
    ql_max: float | Variable = 255,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
    qr_min_init: Initializer = None,
    qr_max_init: Initializer = None,
    fix_parameters: bool = False,
    outputs: Sequence[NdArray] | None = None,
    name: str | None = None,
) -> Variable:
    """Round ``x`` to the levels ``ql_min`` to ``ql_max``, spread evenly from ``qr_min`` to ``qr_max``.

    The range is trained, from -6 and 6. With ``x_min_max`` it is instead that of each input, and with
    ``ema`` as well a moving average of those.

    Parameters in ``min_max_quantize/``: ``ql_min`` and ``ql_max`` (unless given as variables), ``qr_min``
    and ``qr_max``, all of size 1 on every axis.
    """
    shape = (1,) * x.ndim
    averaged = x_min_max and ema

    def level(key: str, value: float | Variable) -> Variable:
        return value if isinstance(value, Variable) else untrained(key, shape, np.full(shape, value))

    def bound(key: str, initializer: Initializer, default: float) -> Variable:
        initializer = or_default(initializer, ConstantInitializer(default))
        return get_parameter_or_create(key, shape, initializer, not averaged, not fix_parameters)

    with layer_scope(name, "min_max_quantize"):
        levels = level("ql_min", ql_min), level("ql_max", ql_max)
        bounds = bound("qr_min", qr_min_init, -6), bound("qr_max", qr_max_init, 6)
    return F.min_max_quantize(
        x, *bounds, *levels, decay, x_min_max, ema, ste_fine_grained, eps, outputs=outputs
    )


def fixed_point_quantized_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    n_w: int = 8,
    delta_w: float = 0.0625,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    n_b: int = 8,
    delta_b: float = 0.0625,
    ste_fine_grained_b: bool = True,
    name: str | None = None,
) -> Variable:
    """`affine` with its weight and bias rounded to ``n``-bit multiples of ``delta``.

    Parameters in ``fp_quantized_affine/``: ``W``, ``W_q``, ``b`` and ``b_q``.
    """
    weights = affine_weights("fixed_point_quantized_affine", inp, n_outmaps, base_axis)
    for_w = _fixed_point(quantize_w, sign_w, n_w, delta_w, ste_fine_grained_w)
    for_b = _fixed_point(quantize_b, sign_b, n_b, delta_b, ste_fine_grained_b)
    with layer_scope(name, "fp_quantized_affine"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.affine(inp, w, b, base_axis)


def fixed_point_quantized_convolution(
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
    quantize_w: bool = True,
    sign_w: bool = True,
    n_w: int = 8,
    delta_w: float = 0.0625,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    n_b: int = 8,
    delta_b: float = 0.0625,
    ste_fine_grained_b: bool = True,
    name: str | None = None,
) -> Variable:
    """`convolution` with its weight and bias rounded to ``n``-bit multiples of ``delta``.

    Parameters in ``fp_quantized_conv/``: ``W``, ``W_q``, ``b`` and ``b_q``.
    """
    weights = convolution_weights(
        "fixed_point_quantized_convolution", inp, outmaps, kernel, base_axis, group, channel_last
    )
    for_w = _fixed_point(quantize_w, sign_w, n_w, delta_w, ste_fine_grained_w)
    for_b = _fixed_point(quantize_b, sign_b, n_b, delta_b, ste_fine_grained_b)
    with layer_scope(name, "fp_quantized_conv"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)


def pow2_quantized_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    sign_w: bool = True,
    with_zero_w: bool = False,
    n_w: int = 8,
    m_w: int = 2,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    sign_b: bool = True,
    with_zero_b: bool = False,
    n_b: int = 8,
    m_b: int = 2,
    ste_fine_grained_b: bool = True,
    name: str | None = None,
) -> Variable:
    """`affine` with its weight and bias rounded to ``n``-bit powers of two, the largest ``2**m``.

    Parameters in ``pow2_quantized_affine/``: ``W``, ``W_q``, ``b`` and ``b_q``.
    """
    weights = affine_weights("pow2_quantized_affine", inp, n_outmaps, base_axis)
    for_w = _pow2(quantize_w, sign_w, with_zero_w, n_w, m_w, ste_fine_grained_w)
    for_b = _pow2(quantize_b, sign_b, with_zero_b, n_b, m_b, ste_fine_grained_b)
    with layer_scope(name, "pow2_quantized_affine"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.affine(inp, w, b, base_axis)


def pow2_quantized_convolution(
    inp: Variable,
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
    quantize_w: bool = True,
    with_zero_w: bool = False,
    sign_w: bool = True,
    n_w: int = 8,
    m_w: int = 2,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    with_zero_b: bool = False,
    sign_b: bool = True,
    n_b: int = 8,
    m_b: int = 2,
    ste_fine_grained_b: bool = True,
    name: str | None = None,
) -> Variable:
    """`convolution` with its weight and bias rounded to ``n``-bit powers of two, the largest ``2**m``.

    Parameters in ``pow2_quantized_conv/``: ``W``, ``W_q``, ``b`` and ``b_q``.
    """
    weights = convolution_weights("pow2_quantized_convolution", inp, outmaps, kernel, base_axis, group)
    for_w = _pow2(quantize_w, sign_w, with_zero_w, n_w, m_w, ste_fine_grained_w)
    for_b = _pow2(quantize_b, sign_b, with_zero_b, n_b, m_b, ste_fine_grained_b)
    with layer_scope(name, "pow2_quantized_conv"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group)


def min_max_quantized_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    quantize_w: bool = True,
    ql_min_w: int = 0,
    ql_max_w: int = 255,
    w_min_max: bool = False,
    qr_min_w_init: Initializer = None,
    qr_max_w_init: Initializer = None,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    ql_min_b: int = 0,
    ql_max_b: int = 255,
    b_min_max: bool = False,
    qr_min_b_init: Initializer = None,
    qr_max_b_init: Initializer = None,
    ste_fine_grained_b: bool = True,
    eps: float = 0.01,
    name: str | None = None,
) -> Variable:
    """`affine` with its weight and bias rounded by `min_max_quantize`.

    Parameters in ``min_max_quantized_affine/``: ``W``, ``W_q``, ``b`` and ``b_q``, and those of the
    quantisers under ``min_max_quantize_w`` and ``min_max_quantize_b``. The weight's range starts at -2 and 2.
    """
    weights = affine_weights("min_max_quantized_affine", inp, n_outmaps, base_axis)
    bounds_w, bounds_b = (qr_min_w_init, qr_max_w_init), (qr_min_b_init, qr_max_b_init)
    for_w = _min_max(
        "w", quantize_w, (ql_min_w, ql_max_w), w_min_max, bounds_w, ste_fine_grained_w, eps, fix_parameters
    )
    for_b = _min_max(
        "b", quantize_b, (ql_min_b, ql_max_b), b_min_max, bounds_b, ste_fine_grained_b, eps, fix_parameters
    )
    with layer_scope(name, "min_max_quantized_affine"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.affine(inp, w, b, base_axis)


def min_max_quantized_convolution(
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
    quantize_w: bool = True,
    ql_min_w: int = 0,
    ql_max_w: int = 255,
    w_min_max: bool = False,
    qr_min_w_init: Initializer = None,
    qr_max_w_init: Initializer = None,
    ste_fine_grained_w: bool = True,
    quantize_b: bool = True,
    ql_min_b: int = 0,
    ql_max_b: int = 255,
    b_min_max: bool = False,
    qr_min_b_init: Initializer = None,
    qr_max_b_init: Initializer = None,
    ste_fine_grained_b: bool = True,
    eps: float = 0.01,
    name: str | None = None,
) -> Variable:
    """`convolution` with its weight and bias rounded by `min_max_quantize`.

    Parameters in ``min_max_quantized_conv/``: ``W``, ``W_q``, ``b`` and ``b_q``, and those of the
    quantisers under ``min_max_quantize_w`` and ``min_max_quantize_b``. The weight's range starts at -2 and 2.
    """
    weights = convolution_weights(
        "min_max_quantized_convolution", inp, outmaps, kernel, base_axis, group, channel_last
    )
    bounds_w, bounds_b = (qr_min_w_init, qr_max_w_init), (qr_min_b_init, qr_max_b_init)
    for_w = _min_max(
        "w", quantize_w, (ql_min_w, ql_max_w), w_min_max, bounds_w, ste_fine_grained_w, eps, fix_parameters
    )
    for_b = _min_max(
        "b", quantize_b, (ql_min_b, ql_max_b), b_min_max, bounds_b, ste_fine_grained_b, eps, fix_parameters
    )
    with layer_scope(name, "min_max_quantized_conv"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)


def pruned_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    prune_w: bool = True,
    rate_w: float = 0.9,
    prune_b: bool = True,
    rate_b: float = 0.9,
    name: str | None = None,
) -> Variable:
    """`affine` with its weight and bias pruned: the smallest ``rate`` of each become zero.

    Parameters in ``pruned_affine/``: ``W``, ``W_q``, ``b`` and ``b_q``.
    """
    weights = affine_weights("pruned_affine", inp, n_outmaps, base_axis)
    for_w = _pruning(prune_w, rate_w)
    for_b = _pruning(prune_b, rate_b)
    with layer_scope(name, "pruned_affine"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.affine(inp, w, b, base_axis)


def pruned_convolution(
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
    prune_w: bool = True,
    rate_w: float = 0.9,
    prune_b: bool = True,
    rate_b: float = 0.9,
    name: str | None = None,
) -> Variable:
    """`convolution` with its weight and bias pruned: the smallest ``rate`` of each become zero.

    Parameters in ``pruned_conv/``: ``W``, ``W_q``, ``b`` and ``b_q``.
    """
    weights = convolution_weights("pruned_convolution", inp, outmaps, kernel, base_axis, group, channel_last)
    for_w = _pruning(prune_w, rate_w)
    for_b = _pruning(prune_b, rate_b)
    with layer_scope(name, "pruned_conv"):
        w, b = _weight_and_bias(weights, (for_w, for_b), w_init, b_init, rng, with_bias, fix_parameters)
    return F.convolution(inp, w, b, base_axis, pad, stride, dilation, group, channel_last)
