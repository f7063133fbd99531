from collections.abc import Callable, Sequence
from typing import Any

from nbla._core import OpType, Variable, as_integers
from nbla.base.iterables import rereadable
from nbla.functions import bases
from nbla.functions.across_ranks import Ranks
from nbla.graph.marks import own_constant
from nbla.graph.types import Axes, Tensor

__all__ = [
    "batch_normalization",
    "fused_batch_normalization",
    "group_normalization",
    "instance_normalization",
    "layer_normalization",
    "mean_subtraction",
    "spectral_norm",
    "sync_batch_normalization",
    "tensor_normalization",
    "weight_standardization",
]

_BATCH = OpType("BatchNormalization")
_FUSED = OpType("FusedBatchNormalization")
_SYNC = OpType("SyncBatchNormalization")


def _statistic_shape(op: OpType, x: Tensor, axes: Axes) -> list[int]:
    op.check_inputs((x,))
    kept = [axis % max(x.ndim, 1) for axis in as_integers(axes, f"{op.function_name}: axes")]
    return [size if axis in kept else 1 for axis, size in enumerate(x.shape)]


def _statistics(
    op: OpType,
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    axes: Axes,
    batch_stat: bool,
    output_stat: bool,
) -> tuple[Tensor, Tensor]:
    """The running statistics, with stand-ins for those that training can do without."""
    if not batch_stat and (mean is None or variance is None or output_stat):
        raise ValueError(
            f"{op.function_name}: batch_stat=False needs mean and variance, and has no output_stat"
        )

    def stand_in() -> Variable:
        zeros = Variable(_statistic_shape(op, x, axes))
        zeros.data.zero()
        return own_constant(zeros)

    return stand_in() if mean is None else mean, stand_in() if variance is None else variance


def _beta_and_gamma(
    op: OpType, x: Tensor, beta: Tensor | None, gamma: Tensor | None, axes: Axes
) -> tuple[Tensor, Tensor]:
    """For the ops that take both, with constants for those that are missing."""

    def constant(value: float) -> Tensor:
        result: Variable = bases.constant(value, _statistic_shape(op, x, axes))
        result.data.fill(value)  # A call on NdArrays reads it without a forward pass.
        return result

    return constant(0) if beta is None else beta, constant(1) if gamma is None else gamma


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
    axes = rereadable(axes)
    mean, variance = _statistics(_BATCH, x, mean, variance, axes, batch_stat, output_stat)
    arguments = (axes, decay_rate, eps, batch_stat, gamma is None, beta is None)
    return bases.batch_normalization(x, beta, gamma, mean, variance, *arguments, 3 if output_stat else 1)


def fused_batch_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    z: Tensor | None = None,
    axes: Sequence[int] = [1],
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    nonlinearity: str = "relu",
    output_stat: bool = False,
    n_outputs: int | None = None,
) -> Any:
    """``y = relu(batch_normalization(x) + z)``, with the arguments of `batch_normalization`.

    Args:
        z: A residual with the shape of ``x``, or None.
        nonlinearity: Must be ``"relu"``.
    """
    axes = rereadable(axes)
    mean, variance = _statistics(_FUSED, x, mean, variance, axes, batch_stat, output_stat)
    beta, gamma = _beta_and_gamma(_FUSED, x, beta, gamma, axes)
    arguments = (axes, decay_rate, eps, batch_stat, nonlinearity, 3 if output_stat else 1)
    return bases.fused_batch_normalization(x, beta, gamma, mean, variance, z, *arguments)


def _pooled(comm: Any, group: str) -> Callable[..., Any] | None:
    if comm is None or getattr(comm, "size", None) == 1:
        return None
    if not isinstance(comm, Ranks):
        raise TypeError(f"sync_batch_normalization: comm must be a communicator, got {type(comm).__name__}")
    return comm._pooled_normalization(group)


def sync_batch_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    comm: Any,
    group: str = "world",
    axes: Sequence[int] = [1],
    decay_rate: float = 0.9,
    eps: float = 1e-05,
    batch_stat: bool = True,
    output_stat: bool = False,
    n_outputs: int | None = None,
) -> Any:
    """`batch_normalization` over the batches of all processes in ``group`` of the communicator ``comm``.

    With ``batch_stat``, each forward and backward pass through it is a collective, which every process of the
    group must run. Their batches may differ in size. ``comm`` may be None, for this process alone.
    """
    pooled = _pooled(comm, group) if batch_stat else None
    axes = rereadable(axes)
    mean, variance = _statistics(_SYNC, x, mean, variance, axes, batch_stat, output_stat)
    beta, gamma = _beta_and_gamma(_SYNC, x, beta, gamma, axes)
    if pooled is not None:
        return pooled((x, beta, gamma, mean, variance), axes, decay_rate, eps, 3 if output_stat else 1)
    arguments = (group, axes, decay_rate, eps, batch_stat, 3 if output_stat else 1)
    return bases.sync_batch_normalization(x, beta, gamma, mean, variance, *arguments)


def layer_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    batch_axis: Axes = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    """``y = gamma (x - mean) / sqrt(variance + eps) + beta``, with statistics for each sample.

    Args:
        beta, gamma: The shape of ``x``, with size 1 on ``batch_axis``. Each may be None.
        output_stat: Return the mean and the variance as well.
    """
    arguments = (batch_axis, eps, gamma is None, beta is None)
    return bases.layer_normalization(x, beta, gamma, *arguments, 3 if output_stat else 1)


def group_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    num_groups: int,
    channel_axis: int = 1,
    batch_axis: Axes = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    """``y = gamma (x - mean) / sqrt(variance + eps) + beta``, with statistics for each sample and group.

    Args:
        beta, gamma: The shape of ``x``, with size 1 on all axes but ``channel_axis``. Each may be None.
        num_groups: The channels are cut into this many runs of equal length.
        output_stat: Return the mean and the variance as well. In place of ``channel_axis`` they have two
            axes, of sizes ``num_groups`` and 1.
    """
    arguments = (num_groups, channel_axis, batch_axis, eps, gamma is None, beta is None)
    return bases.group_normalization(x, beta, gamma, *arguments, 3 if output_stat else 1)


def instance_normalization(
    x: Tensor,
    beta: Tensor | None,
    gamma: Tensor | None,
    channel_axis: int = 1,
    batch_axis: Axes = 0,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    """``y = gamma (x - mean) / sqrt(variance + eps) + beta``, with statistics for each sample and channel.

    Args:
        beta, gamma: The shape of ``x``, with size 1 on all axes but ``channel_axis`` and, if each sample has
            its own, ``batch_axis``. Each may be None.
        output_stat: Return the mean and the variance as well.
    """
    arguments = (channel_axis, batch_axis, eps, gamma is None, beta is None)
    return bases.instance_normalization(x, beta, gamma, *arguments, 3 if output_stat else 1)


def tensor_normalization(
    x: Tensor,
    axes: Axes,
    beta: Tensor | None = None,
    gamma: Tensor | None = None,
    eps: float = 1e-05,
    output_stat: bool = False,
) -> Any:
    """``y = gamma (x - mean) / sqrt(variance + eps) + beta``, with statistics for each index along ``axes``.

    Args:
        beta, gamma: The shape of ``x``, with size 1 on the axes that are not in ``axes``. Each may be None.
        output_stat: Return the mean and the variance as well.
    """
    arguments = (axes, eps, gamma is None, beta is None)
    return bases.tensor_normalization(x, beta, gamma, *arguments, 3 if output_stat else 1)


def weight_standardization(
    w: Tensor, channel_axis: int = 0, eps: float = 1e-05, output_stat: bool = False
) -> Any:
    """``y = (w - mean) / sqrt(variance + eps)``, with statistics for each index along ``channel_axis``.

    With ``output_stat``, the mean and the variance are returned as well.
    """
    return bases.weight_standardization(w, channel_axis, eps, 3 if output_stat else 1)


def spectral_norm(
    w: Tensor,
    u: Tensor,
    dim: int = 0,
    itr: int = 1,
    eps: float = 1e-12,
    test: bool = False,
    output_u: bool = False,
) -> Any:
    """``w / sigma``, where ``sigma`` is the largest singular value of ``w`` with its rows along ``dim``.

    Each of ``itr`` power iterations sets ``v = unit(w^T u)`` and ``u = unit(w v)``, where
    ``unit(x) = x / sqrt(sum(x ** 2) + eps)``. Then ``sigma = u^T w v``. The gradient takes ``u`` and ``v``
    as constants.

    Args:
        u: Shape ``(w.shape[dim],)``. Each forward pass writes the new ``u`` into it, unless ``test``.
        output_u: Return ``u`` as well, as it was before the iterations.
    """
    return bases.spectral_norm(w, u, dim, itr, eps, test, output_u)


def mean_subtraction(
    x: Tensor, mean: Tensor, t: Tensor, base_axis: int = 1, update_running_mean: bool = True
) -> Any:
    """``y = x - mean``, where ``mean`` is the mean sample of all batches so far.

    Args:
        mean: Shape ``x.shape[base_axis:]``.
        t: One element: the number of batches so far.
        update_running_mean: Each forward pass first adds 1 to ``t`` and ``(m - mean) / t`` to ``mean``, where
            ``m`` is the batch's mean.
    """
    return bases.mean_subtraction(x, mean, t, base_axis, update_running_mean)
