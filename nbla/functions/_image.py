import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbla._core import OpType
from nbla.base.iterables import rereadable
from nbla.functions import bases
from nbla.graph.types import Tensor

__all__ = ["interpolate", "patch_correlation"]

_INTERPOLATE = OpType("Interpolate")
_PATCH_CORRELATION = OpType("PatchCorrelation")


def interpolate(
    x: Tensor,
    scale: Sequence[float] | None = None,
    output_size: Sequence[int] | None = None,
    mode: str = "linear",
    align_corners: bool = False,
    half_pixel: bool = False,
    half_pixel_for_nn: bool = False,
    channel_last: bool = False,
) -> Any:
    """Resize the last axes of ``x``. Output ``o`` reads at ``o * in / out``, with the edge repeated.

    Args:
        scale: One factor for each resized axis, which gives ``floor(in * scale)`` elements.
        output_size: The new sizes. They win over ``scale``.
        mode: ``"linear"``, or ``"nearest"``, which rounds the position down.
        align_corners: Read at ``o * (in - 1) / (out - 1)``.
        half_pixel: Read at ``(o + 0.5) * in / out - 0.5``.
        half_pixel_for_nn: In ``"nearest"`` mode, read at ``(o + 0.5) * in / out`` whatever else is set.
        channel_last: The last axis holds channels, and the resized axes are those before it.
    """
    _INTERPOLATE.check_inputs((x,))
    scale = rereadable(scale)
    if output_size is None:
        if scale is None:
            raise ValueError("interpolate: either scale or output_size must be given")
        space = x.shape[:-1] if channel_last else x.shape
        if np.ndim(scale) != 1 or len(scale) > len(space) or not all(0 < s < math.inf for s in scale):
            raise RuntimeError(
                f"interpolate: scale must be up to {len(space)} positive numbers for x {x.shape}, got {scale}"
            )
        sizes = space[len(space) - len(scale) :]
        output_size = [math.floor(size * factor) for size, factor in zip(sizes, scale, strict=True)]
    return bases.interpolate(x, output_size, mode, align_corners, half_pixel, half_pixel_for_nn, channel_last)


def _repeated(value: int | Sequence[int], length: int) -> list[int]:
    """Each entry repeated to fill ``length``; a list that cannot is left for the op to refuse."""
    entries = np.ravel(rereadable(value)).tolist()
    times = length // len(entries) if len(entries) in (1, 2) else 1
    return [entry for entry in entries for _ in range(times)]


def patch_correlation(
    x1: Tensor,
    x2: Tensor,
    patch: int | Sequence[int] = (1, 1),
    shift: int | Sequence[int] = (0, 0),
    patch_step: int | Sequence[int] = (1, 1),
    shift_step: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] = (0, 0, 0, 0),
    channel_last: bool = False,
) -> Any:
    """The inner product of each patch of ``x1`` with shifted patches of ``x2``, as in optical flow networks.

    ``y[b, s, p] = sum(x1[b, :, p + k] * x2[b, :, p + k + s])`` over channels and the pixels ``k`` of a patch.
    Both inputs have shape ``(batch, channels, height, width)`` and are zero outside. Pairs list the vertical
    first, and one number stands for both.

    Args:
        patch: The size of a patch.
        shift: The shifts run from ``-shift`` up to ``shift``, in steps of ``shift_step``.
        patch_step: The distance between patches.
        padding: Zeros at the top, bottom, left and right of ``x1``; or a pair, or one number.

    Returns:
        Shape ``(batch, vertical shifts, horizontal shifts, rows, columns)``. With ``channel_last``, the
        shifts are the last two axes.
    """
    _PATCH_CORRELATION.check_inputs((x1, x2))
    if x1.ndim != 4 or x1.shape != x2.shape:
        raise RuntimeError(
            f"patch_correlation: x1 and x2 must have 4 axes and one shape, got {x1.shape} and {x2.shape}"
        )
    if not channel_last:
        x1, x2 = (bases.transpose(x, (0, 2, 3, 1)) for x in (x1, x2))
    patch, shift, patch_step, shift_step = (
        _repeated(pair, 2) for pair in (patch, shift, patch_step, shift_step)
    )
    y = bases.patch_correlation(x1, x2, patch, shift, patch_step, shift_step, _repeated(padding, 4))
    return y if channel_last else bases.transpose(y, (0, 3, 4, 1, 2))
