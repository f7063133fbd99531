"""The formula behind folding a batch normalisation into the layer beside it, in stored weights.

The planner folds too (``passes/fold_normalization.cpp``), but cannot serve here. It emits float32 steps that
follow weights as they change. These results are written to files and trained further, so they are computed
once and in float64, in which ``scale bias + shift`` does not cancel away the digits of a large mean.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]


def normalization_as_line(
    beta: Values | float, gamma: Values | float, mean: Values, variance: Values, eps: float
) -> tuple[Values, Values]:
    """The scale and shift for which ``gamma (x - mean) / sqrt(variance + eps) + beta = scale x + shift``."""
    scale = gamma / np.sqrt(variance + eps)
    return scale, beta - scale * mean
