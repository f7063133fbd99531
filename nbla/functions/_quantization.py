from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbla.functions import bases
from nbla.graph.types import Outputs, Tensor

__all__ = ["fixed_point_quantize", "min_max_quantize", "pow2_quantize", "quantize_linear"]


def fixed_point_quantize(
    x: Tensor,
    sign: bool = True,
    n: int = 8,
    delta: float = 0.0625,
    quantize: bool = True,
    ste_fine_grained: bool = True,
    outputs: Outputs = None,
) -> Any:
    """Round to the nearest multiple of ``delta`` that ``n`` bits can hold, halves away from zero.

    Args:
        sign: The range is ``+-(2 ** (n - 1) - 1) delta``. Otherwise it is 0 to ``(2 ** n - 1) delta``.
        quantize: If false, return ``x`` itself.
        ste_fine_grained: The gradient is zero outside the range. Everywhere else it passes unchanged.
    """
    return bases.fixed_point_quantize(x, sign, n, delta, ste_fine_grained, outputs=outputs) if quantize else x


def pow2_quantize(
    x: Tensor,
    sign: bool = True,
    with_zero: bool = True,
    n: int = 8,
    m: int = 1,
    quantize: bool = True,
    ste_fine_grained: bool = True,
    outputs: Outputs = None,
) -> Any:
    """``y = sign(x) 2 ** round(log2 |x|)``, with the exponents from ``m`` down that ``n`` bits can hold.

    Args:
        sign: Spend a bit on the sign. Otherwise negative values count as zero.
        with_zero: Spend a bit on zero, which all values below the least power then become.
        quantize: If false, return ``x`` itself.
        ste_fine_grained: The gradient is zero where the exponent is above ``m``, or a sign is lost.
            Everywhere else it passes unchanged.
    """
    return bases.pow2_quantize(x, sign, with_zero, n, m, ste_fine_grained, outputs=outputs) if quantize else x


def min_max_quantize(
    x: Tensor,
    qr_min: Tensor,
    qr_max: Tensor,
    ql_min: Tensor,
    ql_max: Tensor,
    decay: float = 0.999,
    x_min_max: bool = False,
    ema: bool = False,
    ste_fine_grained: bool = True,
    eps: float = 0.01,
    quantize: bool = True,
    outputs: Outputs = None,
) -> Any:
    """Round to the levels ``ql_min`` to ``ql_max``, spread evenly from ``qr_min`` to ``qr_max``.

    The range is first shifted so that zero is a level. All four bounds broadcast to ``x``. Unless
    ``x_min_max`` or ``ema`` is set, each end of the range gets the gradient of the elements that it clips.

    Args:
        x_min_max: Each forward pass writes the least and the largest value of ``x`` into the range.
        ema: With ``x_min_max``, it moves the range only the share ``1 - decay`` of the way there.
        ste_fine_grained: The gradient is zero outside the range. Everywhere else it passes unchanged.
        eps: The least width of the range. ``qr_max`` is raised in place to keep it.
        quantize: If false, return ``x`` itself.
    """
    if not quantize:
        return x
    arguments = (decay, x_min_max, ema, ste_fine_grained, eps)
    return bases.min_max_quantize(x, qr_min, qr_max, ql_min, ql_max, *arguments, outputs=outputs)


def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    dtype: DTypeLike = np.int8,
) -> Any:
    """``y = round(x / scale) + zero_point``, clipped to the range of ``dtype`` but stored as floats.

    The gradient is ``dy / scale``, and goes to ``x`` alone.

    Args:
        scale, zero_point: They broadcast to ``x``.
        round_mode: ``"HALF_AWAY_FROM_ZERO"`` or ``"HALF_TO_EVEN"``.
        narrow_range: Leave out the least value of ``dtype``.
        dtype: An integer type of 8 to 32 bits.
    """
    number = dtype if isinstance(dtype, int) else np.dtype(dtype).num
    return bases.quantize_linear(x, scale, zero_point, round_mode, narrow_range, number)
