"""Layers whose weight is a product of small factors, which start as a low-rank fit to a full weight."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import nbla.functions as F
from nbla._core import Variable
from nbla.layers._layer import (
    Ints,
    Rng,
    Weights,
    affine_weights,
    convolution_weights,
    layer_scope,
    or_default,
    positive_size,
    trainable,
)
from nbla.parameters.initializers import Initializer

Array = NDArray[Any]


def _factors(
    weights: Weights,
    full_init: Initializer,
    rng: Rng,
    shapes: Mapping[str, Ints],
    factorize: Callable[[Array], Sequence[Array]],
    fix_parameters: bool,
) -> list[Variable]:
    """The parameters named in ``shapes``. The full weight is drawn and factorised only if one is new."""

    @functools.cache
    def fitted() -> Sequence[Array]:
        initializer = or_default(full_init, weights.default(rng))
        full = np.asarray(initializer(weights.shape) if callable(initializer) else initializer)
        if full.shape != weights.shape:
            raise ValueError(f"the weight to factorise must have shape {weights.shape}, got {full.shape}")
        return factorize(full.astype(np.float64))

    def initialize(index: int, shape: Ints) -> Array:
        return fitted()[index].reshape(shape).astype(np.float32)

    return [
        trainable(key, shape, functools.partial(initialize, index), fix_parameters)
        for index, (key, shape) in enumerate(shapes.items())
    ]


def _truncated_svd(layer: str, matrices: Array, rank: int) -> tuple[Array, Array]:
    """``(U S, V)`` over the last two axes, cut to the ``rank`` largest singular values."""
    if rank > min(matrices.shape[-2:]):
        raise ValueError(f"{layer}: r can be at most {min(matrices.shape[-2:])} for these sizes, got {rank}")
    left, values, right = np.linalg.svd(matrices, full_matrices=False)
    return left[..., :rank] * values[..., None, :rank], right[..., :rank, :]


def _cp_decomposition(
    tensor: Array,
    rank: int,
    max_iter: int,
    stopping_criterion: float,
    lambda_reg: float,
    rng: np.random.RandomState,
) -> list[Array]:
    """Matrices with ``tensor[i, j, k] ~ sum(A[i] * B[j] * C[k])``, by alternating least squares.

    The starting point, the scaling of the columns and the moment to stop give nnabla's factors.
    """
    factors = [np.zeros((len(tensor), rank)), *(rng.rand(size, rank) for size in tensor.shape[1:])]
    unfolded = [np.moveaxis(tensor, axis, 0).reshape(size, -1) for axis, size in enumerate(tensor.shape)]
    threshold = stopping_criterion * np.sum(tensor**2)
    scale = np.ones(rank)
    last_error = np.inf
    for sweep in range(max_iter):
        for axis in range(3):
            first, second = factors[:axis] + factors[axis + 1 :]
            products = (first[:, None] * second).reshape(-1, rank)
            gram = (first.T @ first) * (second.T @ second) + lambda_reg * np.eye(rank)
            solution = unfolded[axis] @ products @ np.linalg.pinv(gram)
            scale = np.linalg.norm(solution, axis=0) if sweep == 0 else np.maximum(solution.max(axis=0), 1)
            factors[axis] = solution / np.where(scale > 0, scale, 1)
        error = np.sum((unfolded[2] - solution @ products.T) ** 2)
        if abs(error - last_error) <= threshold:
            break
        last_error = error
    return [factors[0] * scale, *factors[1:]]


def svd_affine(
    inp: Variable,
    n_outmaps: int | Ints,
    r: int,
    base_axis: int = 1,
    uv_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """A fully connected layer of rank ``r``: ``y = (x U) V + b``.

    ``uv_init`` gives a full weight, such as a trained one; ``U V`` starts as its best fit of that rank.

    Parameters in ``svd_affine/``: ``U`` (features, r), ``V`` (r, *n_outmaps) and ``b`` (*n_outmaps).
    """
    weights = affine_weights("svd_affine", inp, n_outmaps, base_axis)
    rank = positive_size("svd_affine", "r", r)

    def factorize(full: Array) -> Sequence[Array]:
        return _truncated_svd("svd_affine", full.reshape(weights.inmaps, -1), rank)

    shapes = {"U": (weights.inmaps, rank), "V": (rank, *weights.bias_shape)}
    with layer_scope(name, "svd_affine"):
        u, v = _factors(weights, uv_init, rng, shapes, factorize, fix_parameters)
        b = weights.bias(b_init, with_bias, fix_parameters)
    return F.affine(F.affine(inp, u, None, base_axis), v, b, base_axis % inp.ndim)


def svd_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    r: int,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    uv_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    name: str | None = None,
) -> Variable:
    """A depthwise convolution with ``r`` filters per channel, then a pointwise one to ``outmaps``.

    ``uv_init`` gives a full weight (outmaps, channels, *kernel); the factors start as the best fit of
    rank ``r`` to each channel's filters.

    Parameters in ``svd_conv/``: ``U`` (channels * r, *kernel), ``V`` (outmaps, channels * r, 1, ...) and
    ``b`` (outmaps,).
    """
    weights = convolution_weights("svd_convolution", inp, outmaps, kernel, base_axis)
    rank = positive_size("svd_convolution", "r", r)
    filters, channels = weights.shape[:2]

    def factorize(full: Array) -> Sequence[Array]:
        taps_by_filters = full.reshape(filters, channels, -1).transpose(1, 2, 0)
        left, right = _truncated_svd("svd_convolution", taps_by_filters, rank)
        return left.transpose(0, 2, 1), right.transpose(2, 0, 1)

    point = (1,) * len(weights.kernel)
    shapes = {"U": (channels * rank, *weights.kernel), "V": (filters, channels * rank, *point)}
    with layer_scope(name, "svd_conv"):
        u, v = _factors(weights, uv_init, rng, shapes, factorize, fix_parameters)
        b = weights.bias(b_init, with_bias, fix_parameters)
    filtered = F.depthwise_convolution(inp, u, None, base_axis, pad, stride, dilation, rank)
    return F.convolution(filtered, v, b, base_axis)


def cpd3_convolution(
    inp: Variable,
    outmaps: int,
    kernel: Ints,
    r: int,
    pad: Ints | None = None,
    stride: Ints | None = None,
    dilation: Ints | None = None,
    oik_init: Initializer = None,
    b_init: Initializer = None,
    base_axis: int = 1,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    max_iter: int = 500,
    stopping_criterion: float = 1e-05,
    lambda_reg: float = 0.0,
    name: str | None = None,
) -> Variable:
    """A pointwise convolution to ``r`` channels, a depthwise one, and a pointwise one to ``outmaps``.

    ``oik_init`` gives a full weight (outmaps, channels, *kernel); the factors start as its CP decomposition.
    That takes up to ``max_iter`` sweeps of least squares with the ridge ``lambda_reg``, and ends once the
    relative squared error changes by less than ``stopping_criterion``.

    Parameters in ``cpd3_conv/``: ``I`` (r, channels, 1, ...), ``O`` (outmaps, r, 1, ...), ``K`` (r, *kernel)
    and ``b`` (outmaps,).
    """
    weights = convolution_weights("cpd3_convolution", inp, outmaps, kernel, base_axis)
    rank = positive_size("cpd3_convolution", "r", r)
    sweeps = positive_size("cpd3_convolution", "max_iter", max_iter)
    filters, channels = weights.shape[:2]

    def factorize(full: Array) -> Sequence[Array]:
        start = np.random.RandomState(313) if rng is None else rng
        tensor = full.reshape(filters, channels, -1)
        outputs, inputs, taps = _cp_decomposition(tensor, rank, sweeps, stopping_criterion, lambda_reg, start)
        return inputs.T, outputs, taps.T

    point = (1,) * len(weights.kernel)
    shapes = {"I": (rank, channels, *point), "O": (filters, rank, *point), "K": (rank, *weights.kernel)}
    with layer_scope(name, "cpd3_conv"):
        narrow, widen, taps = _factors(weights, oik_init, rng, shapes, factorize, fix_parameters)
        b = weights.bias(b_init, with_bias, fix_parameters)
    narrowed = F.convolution(inp, narrow, None, base_axis)
    filtered = F.depthwise_convolution(narrowed, taps, None, base_axis, pad, stride, dilation)
    return F.convolution(filtered, widen, b, base_axis)
