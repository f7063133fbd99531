"""Layers that normalise activations.

``param_init`` maps ``"beta"``, ``"gamma"``, ``"mean"`` and ``"var"`` to initializers; they start at
0, 1, 0 and 1 otherwise. ``no_bias`` and ``no_scale`` leave out beta and gamma. With ``output_stat``
a layer returns its output, then the mean and the variance it found.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import nbla.functions as F
from nbla._core import Variable
from nbla.initializer import ConstantInitializer, Initializer
from nbla.parametric_functions._layer import Ints, layer_scope, resolve_axis, trainable, untrained

Initializers: TypeAlias = Mapping[str, Initializer] | None

_DEFAULTS = {"beta": 0, "gamma": 1, "mean": 0, "var": 1}


def _initializer(param_init: Initializers, key: str) -> Initializer:
    return (param_init or {}).get(key, ConstantInitializer(_DEFAULTS[key]))


def _shape_along(layer: str, argument: str, inp: Variable, axes: Ints) -> list[int]:
    """The input's shape with every axis but ``axes`` shrunk to 1."""
    kept = {resolve_axis(layer, argument, axis, inp.shape) for axis in axes}
    return [size if axis in kept else 1 for axis, size in enumerate(inp.shape)]


def _beta_and_gamma(
    shape: Ints, param_init: Initializers, fix_parameters: bool, no_scale: bool, no_bias: bool
) -> tuple[Variable | None, Variable | None]:
    beta = None if no_bias else trainable("beta", shape, _initializer(param_init, "beta"), fix_parameters)
    gamma = None if no_scale else trainable("gamma", shape, _initializer(param_init, "gamma"), fix_parameters)
    return beta, gamma


def _running_statistics(shape: Ints, param_init: Initializers) -> tuple[Variable, Variable]:
    mean = untrained("mean", shape, _initializer(param_init, "mean"))
    return mean, untrained("var", shape, _initializer(param_init, "var"))


def batch_normalization(
    inp: Variable,
    axes: Ints = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> Any:
    """``gamma * (x - mean) / sqrt(var + eps) + beta``, with statistics over all axes but ``axes``.

    With ``batch_stat`` the statistics are the batch's, and each forward moves the running ones towards
    them by ``1 - decay_rate``. Without it, as for inference, the running ones are used.

    Parameters in ``bn/``: ``beta``, ``gamma``, ``mean`` and ``var``, of size 1 on all axes but ``axes``.
    """
    shape = _shape_along("batch_normalization", "axis", inp, axes)
    with layer_scope(name, "bn"):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
        mean, var = _running_statistics(shape, param_init)
    return F.batch_normalization(inp, beta, gamma, mean, var, axes, decay_rate, eps, batch_stat, output_stat)
