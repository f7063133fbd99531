from collections.abc import Sequence
from typing import Any

from nbla._core import OpType
from nbla.base.iterables import rereadable
from nbla.functions import bases
from nbla.graph.marks import OPEN_AXES, tagged
from nbla.graph.types import Outputs, Tensor

__all__ = ["slice", "split"]

_SLICE = OpType("Slice")


def slice(
    x: Tensor,
    start: Sequence[int | None] | None = None,
    stop: Sequence[int | None] | None = None,
    step: Sequence[int | None] | None = None,
    n_outputs: int = -1,
    outputs: Outputs = None,
) -> Any:
    """``x[..., start[0]:stop[0]:step[0], start[1]:stop[1]:step[1], ...]``, with Python's rules for bounds.

    Lists that are shorter than the rank of ``x`` apply to its last axes. None, for a list or for an entry,
    means what it does in a Python slice.
    """
    _SLICE.check_inputs((x,))
    start, stop, step = rereadable(start), rereadable(stop), rereadable(step)
    count = next((len(given) for given in (start, stop, step) if given is not None), x.ndim)
    start, stop, step = ([None] * count if given is None else list(given) for given in (start, stop, step))
    if not len(start) == len(stop) == len(step) <= x.ndim:
        raise RuntimeError(
            f"slice: start {start}, stop {stop} and step {step} must have one length, "
            f"at most the rank of x {x.shape}"
        )
    starts, stops, steps = [], [], [1 if stride is None else stride for stride in step]
    for size, first, last, stride in zip(x.shape[x.ndim - count :], start, stop, steps, strict=True):
        starts.append((0 if stride > 0 else -1) if first is None else first)
        stops.append((size if stride > 0 else -size - 1) if last is None else last)
    open_axes = (x.ndim - count + k for k in range(count) if start[k] is None and stop[k] is None)
    return tagged(bases.slice(x, starts, stops, steps, n_outputs, outputs), OPEN_AXES, open_axes)


def split(x: Tensor, axis: int = 0) -> tuple[Any, ...]:
    """A tuple with one array for each index along ``axis``, without that axis."""
    parts = bases.split(x, axis)
    return parts if isinstance(parts, tuple) else (parts,)
