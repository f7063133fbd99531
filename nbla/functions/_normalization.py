from collections.abc import Sequence
from typing import Any

from nbla import function_bases as bases
from nbla._core import OpType, Variable
from nbla._types import Axes, Tensor

__all__ = ["batch_normalization", "layer_normalization"]

_BATCH_NORMALIZATION = OpType("BatchNormalization")


def _unused_statistic(x: Tensor, axes: Axes) -> Variable:
    kept = [axis % max(x.ndim, 1) for axis in ([axes] if isinstance(axes, int) else axes)]
    return Variable([size if axis in kept else 1 for axis, size in enumerate(x.shape)])


def batch_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    axes: Sequence[int] = [1],
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    n_outputs: int | None = None,
) -> Any:
    """``y = gamma (x - mean) / sqrt(variance + eps) + beta``, with statistics for each index along ``axes``.

    Args:
        beta, gamma, mean, variance: The shape of ``x``, with size 1 on the axes that are not in ``axes``.
            Each may be None, but the last two only with ``batch_stat``.
        decay_rate: Each forward pass with ``batch_stat`` sets ``mean = decay_rate mean + (1 - decay_rate) m``
            for the batch's mean ``m``, and likewise ``variance`` for its unbiased variance.
        batch_stat: Normalise by the batch's own statistics (training) rather than the given ones.
        output_stat: Return the batch's mean and variance as well.
    """
    if not batch_stat and (mean is None or variance is None or output_stat):
        raise ValueError(
            "batch_normalization: batch_stat=False needs mean and variance, and has no output_stat"
        )
    if mean is None or variance is None:
        _BATCH_NORMALIZATION.check_inputs((x,))
        mean, variance = mean or _unused_statistic(x, axes), variance or _unused_statistic(x, axes)
    arguments = (axes, decay_rate, eps, batch_stat, gamma is None, beta is None)
    return bases.batch_normalization(x, beta, gamma, mean, variance, *arguments, 3 if output_stat else 1)


def layer_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    batch_axis: Axes = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    """``y = gamma (x - mean) / sqrt(variance + eps) + beta``, with statistics over all axes but ``batch_axis``.

    Args:
        beta, gamma: The shape of ``x``, with size 1 on ``batch_axis``. Each may be None.
        output_stat: Return the mean and the variance as well.
    """
    arguments = (batch_axis, eps, gamma is None, beta is None)
    return bases.layer_normalization(x, beta, gamma, *arguments, 3 if output_stat else 1)
