"""Linear changes of range, for pixels and for sound."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def rescale(
    values: ArrayLike, source: tuple[float, float], target: tuple[float, float], dtype: DTypeLike | None
) -> NDArray[Any]:
    """Map the range ``source`` onto ``target``. If it is a single value, that maps to the top."""
    values = np.asarray(values)
    low, high = map(float, source)
    fraction = (values.astype(np.float64) - low) / (high - low) if high != low else np.ones(values.shape)
    result: NDArray[Any] = fraction * (float(target[1]) - float(target[0])) + target[0]
    output_type: Any = np.dtype(values.dtype if dtype is None else dtype)
    if output_type.kind in "iu":  # A value beyond the type would wrap round.
        result = result.clip(np.iinfo(output_type).min, np.iinfo(output_type).max)
    return result.astype(output_type)


def stretch(values: ArrayLike, dtype: Any) -> NDArray[Any]:
    """Map the least and the greatest value onto the limits of an integer type."""
    values, limits = np.asarray(values), np.iinfo(dtype)
    return rescale(values, (values.min(), values.max()), (limits.min, limits.max), dtype)
