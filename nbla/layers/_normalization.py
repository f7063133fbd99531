"""Layers that normalise activations or weights.

``param_init`` maps ``"beta"``, ``"gamma"``, ``"mean"`` and ``"var"`` to initializers; they start at
0, 1, 0 and 1 otherwise. ``no_bias`` and ``no_scale`` leave out beta and gamma. With ``output_stat``
a layer returns its output, then the mean and the variance it found.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import nbla.functions as F
from nbla._core import Variable, as_integers
from nbla.functions import _normalization as normalizations
from nbla.layers._layer import (
    Ints,
    check_param_init,
    layer_scope,
    or_default,
    resolve_axis,
    trainable,
    untrained,
)
from nbla.parameters.initializers import (
    ConstantInitializer,
    Initializer,
    NormalInitializer,
    WeightNormalizationScaleInitializer,
)

Initializers: TypeAlias = Mapping[str, Initializer] | None

_DEFAULTS = {"beta": 0, "gamma": 1, "mean": 0, "var": 1}


def _initializer(param_init: Initializers, key: str) -> Initializer:
    check_param_init(param_init, _DEFAULTS)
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
    axes = as_integers(axes, "batch_normalization: axes")
    shape = _shape_along("batch_normalization", "axis", inp, axes)
    with layer_scope(name, "bn"):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
        mean, var = _running_statistics(shape, param_init)
    return F.batch_normalization(inp, beta, gamma, mean, var, axes, decay_rate, eps, batch_stat, output_stat)


def fused_batch_normalization(
    inp: Variable,
    z: Variable | None = None,
    axes: Ints = (1,),
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> Any:
    """``nonlinearity(batch_normalization(inp) + z)``, with the parameters of `batch_normalization`."""
    axes = as_integers(axes, "fused_batch_normalization: axes")
    shape = _shape_along("fused_batch_normalization", "axis", inp, axes)
    with layer_scope(name, "bn"):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
        mean, var = _running_statistics(shape, param_init)
    return normalizations.fused_batch_normalization(
        inp, beta, gamma, mean, var, z, axes, decay_rate, eps, batch_stat, nonlinearity, output_stat
    )


def sync_batch_normalization(
    inp: Variable,
    comm: Any,
    group: str = "world",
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
    """`batch_normalization` over the batches of all processes in ``group`` of the communicator ``comm``."""
    axes = as_integers(axes, "sync_batch_normalization: axes")
    shape = _shape_along("sync_batch_normalization", "axis", inp, axes)
    with layer_scope(name, "bn"):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
        mean, var = _running_statistics(shape, param_init)
    return normalizations.sync_batch_normalization(
        inp, beta, gamma, mean, var, comm, group, axes, decay_rate, eps, batch_stat, output_stat
    )


def layer_normalization(
    inp: Variable,
    batch_axis: int | Ints = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> Any:
    """Standardise each sample over all axes but ``batch_axis``, then scale and shift each element.

    Parameters in ``layer_normalization/``: ``beta`` and ``gamma``, of size 1 on the batch axes.
    """
    layer = "layer_normalization"
    batch_axis = as_integers(batch_axis, f"{layer}: batch_axis")
    batch = {resolve_axis(layer, "batch_axis", axis, inp.shape) for axis in batch_axis}
    shape = [1 if axis in batch else size for axis, size in enumerate(inp.shape)]
    with layer_scope(name, layer):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
    return F.layer_normalization(inp, beta, gamma, batch_axis, eps, output_stat)


def rms_normalization(
    inp: Variable, eps: float = 1e-05, fix_parameters: bool = False, name: str | None = None
) -> Variable:
    """RMSNorm: divide by the root mean square over the last axis, then scale each feature.

    Parameter in ``rms_normalization/``: ``gamma`` (features,), which starts at 1.
    """
    features = inp.shape[resolve_axis("rms_normalization", "the axis", -1, inp.shape)]
    with layer_scope(name, "rms_normalization"):
        gamma = trainable("gamma", (features,), ConstantInitializer(1), fix_parameters)
        return F.rms_normalization(inp, gamma, eps)


def instance_normalization(
    inp: Variable,
    channel_axis: int = 1,
    batch_axis: int | Ints = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> Any:
    """Standardise each channel of each sample, then scale and shift each channel.

    Parameters in ``instance_normalization/``: ``beta`` and ``gamma``, of size 1 but on ``channel_axis``.
    """
    shape = _shape_along("instance_normalization", "channel_axis", inp, [channel_axis])
    with layer_scope(name, "instance_normalization"):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
    return F.instance_normalization(inp, beta, gamma, channel_axis, batch_axis, eps, output_stat)


def group_normalization(
    inp: Variable,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: int | Ints = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
    fix_parameters: bool = False,
    param_init: Initializers = None,
    no_scale: bool = False,
    no_bias: bool = False,
    name: str | None = None,
) -> Any:
    """Standardise each of ``num_groups`` runs of channels in each sample, then scale and shift each channel.

    Parameters in ``group_normalization/``: ``beta`` and ``gamma``, of size 1 but on ``channel_axis``.
    """
    shape = _shape_along("group_normalization", "channel_axis", inp, [channel_axis])
    with layer_scope(name, "group_normalization"):
        beta, gamma = _beta_and_gamma(shape, param_init, fix_parameters, no_scale, no_bias)
    return F.group_normalization(inp, beta, gamma, num_groups, channel_axis, batch_axis, eps, output_stat)


def mean_subtraction(
    inp: Variable,
    base_axis: int = 1,
    update_running_mean: bool = True,
    fix_parameters: bool = False,
    name: str | None = None,
) -> Variable:
    """Subtract the mean of all samples so far; ``update_running_mean`` counts this batch among them.

    Parameters in ``mean_subtraction/``: ``mean``, shaped as a sample, and the count of batches ``t`` (1,).
    Neither is trained, so ``fix_parameters`` has no effect.
    """
    first = resolve_axis("mean_subtraction", "base_axis", base_axis, inp.shape)
    with layer_scope(name, "mean_subtraction"):
        mean = untrained("mean", inp.shape[first:])
        count = untrained("t", (1,))
    return F.mean_subtraction(inp, mean, count, base_axis, update_running_mean)


def spectral_norm(
    w: Variable,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    u_init: Initializer = None,
    fix_parameters: bool = True,
    name: str | None = None,
) -> Variable:
    """``w`` divided by its largest singular value, as a matrix whose rows lie along ``dim``.

    Each forward refines the estimate by ``itr`` power iterations, and keeps it unless ``test``.
    Use it as ``apply_w``, with ``dim=0`` for a convolution and ``dim=1`` for an affine layer.

    Parameter in ``spectral-norm/``: the singular vector ``u`` (w.shape[dim],), at first normal.
    It is not trained, so ``fix_parameters`` has no effect.
    """
    dim = resolve_axis("spectral_norm", "dim", dim, w.shape)
    with layer_scope(name, "spectral-norm"):
        u = untrained("u", (w.shape[dim],), or_default(u_init, NormalInitializer()))
    return F.spectral_norm(w, u, dim, itr, eps, test)


def weight_normalization(
    w: Variable,
    dim: int = 0,
    eps: float = 1e-12,
    g_init: Initializer = None,
    fix_parameters: bool = False,
    name: str | None = None,
) -> Variable:
    """``g * w / sqrt(sum(w**2) + eps)``, summed over all axes but ``dim``. Use it as ``apply_w``.

    Parameter in ``wn/``: ``g`` (w.shape[dim],), which by default starts so that the result equals ``w``.
    """
    dim = resolve_axis("weight_normalization", "dim", dim, w.shape)
    g_init = or_default(g_init, WeightNormalizationScaleInitializer(w, dim, eps))
    with layer_scope(name, "wn"):
        g = trainable("g", (w.shape[dim],), g_init, fix_parameters)
    return F.weight_normalization(w, g, dim, eps)
