"""``x[key]`` for Variables and NdArrays. It copies, and is differentiable."""

import operator
from typing import Any

import nbla.functions as F
from nbla._types import Tensor


def _one_entry_for_each_axis(key: tuple[Any, ...], shape: tuple[int, ...]) -> list[Any]:
    """The key without its Ellipsis. Entries that are None, and add an axis, stay."""
    ellipses = [position for position, entry in enumerate(key) if entry is Ellipsis]
    used = sum(entry is not None and entry is not Ellipsis for entry in key)
    if len(ellipses) > 1:
        raise IndexError("an index may hold only one Ellipsis")
    if used > len(shape):
        raise IndexError(f"an array of shape {shape} takes at most {len(shape)} indices, got {used}")
    position = ellipses[0] if ellipses else len(key)
    return [*key[:position], *[slice(None)] * (len(shape) - used), *key[position + 1 :]]


def get_item(x: Tensor, key: Any) -> Any:
    slices, shape = [], []
    for entry in _one_entry_for_each_axis(key if isinstance(key, tuple) else (key,), x.shape):
        if entry is None:
            shape.append(1)
            continue
        size = x.shape[len(slices)]
        if isinstance(entry, slice):
            slices.append(entry)
            shape.append(len(range(size)[entry]))
            continue
        index = operator.index(entry)
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of range for axis {len(slices)} of shape {x.shape}")
        slices.append(slice(index % size, index % size + 1))
    part = F.slice(x, [s.start for s in slices], [s.stop for s in slices], [s.step for s in slices])
    return part if part.shape == tuple(shape) else F.reshape(part, shape)
