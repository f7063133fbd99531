"""Fully connected layers and embeddings."""

from __future__ import annotations

import math

import nbla.functions as F
from nbla._core import Variable
from nbla.layers._layer import (
    Ints,
    Rng,
    Transform,
    affine_weights,
    applied,
    layer_scope,
    or_default,
    positive_size,
    trainable,
)
from nbla.parameters.initializers import Initializer, UniformInitializer
from nbla.parameters.tuning import adapter_of


def affine(
    inp: Variable,
    n_outmaps: int | Ints,
    base_axis: int = 1,
    w_init: Initializer = None,
    b_init: Initializer = None,
    fix_parameters: bool = False,
    rng: Rng = None,
    with_bias: bool = True,
    apply_w: Transform = None,
    apply_b: Transform = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer, ``y = x W + b``.

    The axes from ``base_axis`` on are flattened into the input features, and ``n_outmaps``, one size
    or a shape, takes their place in the result.

    Parameters in ``affine/``: ``W`` (features, *n_outmaps) and ``b`` (*n_outmaps).
    """
    weights = affine_weights("affine", inp, n_outmaps, base_axis)
    with layer_scope(name, "affine"):
        w, adapter = weights.weight(w_init, rng, fix_parameters), adapter_of("W", fix_parameters)
        if adapter is not None and apply_w is not None:
            w, adapter = adapter.added_to(w), None
        w = applied(apply_w, w)
        b = applied(apply_b, weights.bias(b_init, with_bias, fix_parameters))
    y = F.affine(inp, w, b, base_axis)
    if adapter is None:
        return y
    with layer_scope(name, "affine"):  # Errors and tables then count these functions as the layer's.
        return y + adapter.applied_to(inp, base_axis % inp.ndim)


def embed(
    inp: Variable,
    n_inputs: int,
    n_features: int,
    initializer: Initializer = None,
    fix_parameters: bool = False,
    apply_w: Transform = None,
    name: str | None = None,
) -> Variable:
    """A vector of ``n_features`` for each index in ``inp``: ``y[..., :] = W[inp[...]]``.

    Parameter in ``embed/``: ``W`` (n_inputs, n_features), by default uniform with variance 1.
    """
    shape = positive_size("embed", "n_inputs", n_inputs), positive_size("embed", "n_features", n_features)
    unit_variance = UniformInitializer((-math.sqrt(3), math.sqrt(3)))
    with layer_scope(name, "embed"):
        w = applied(apply_w, trainable("W", shape, or_default(initializer, unit_variance), fix_parameters))
    return F.embed(inp, w)
