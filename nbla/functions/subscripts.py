"""``x[key]`` and ``x[key] = value`` for Variables and NdArrays, with NumPy's rules for keys.

Reading copies. Both are differentiable, and an index Variable is read anew by each forward pass.
"""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import nbla.functions as F
from nbla._core import NdArray, Variable
from nbla.functions import bases
from nbla.graph.auto_forward import get_auto_forward
from nbla.graph.marks import NEW_PLACES, own_constant, tagged
from nbla.graph.sizes import Size, broadcast_shapes, example, slice_steps, surely_equal
from nbla.graph.types import Tensor, data_of
from nbla.graph.values import values_of

_EXACT_IN_FLOAT32 = 2**24
_SCALARS = (int, Size)


def _values(x: Tensor) -> Any:
    return data_of(x).get_data("r")


def _as_variable(x: Any) -> Variable:
    if isinstance(x, Variable):
        return x
    return own_constant(Variable.from_numpy_array(_values(x) if isinstance(x, NdArray) else x))


def _reshaped(x: Any, shape: Sequence[int]) -> Any:
    return x if surely_equal(x.shape, shape) else F.reshape(x, shape)


def _broadcast(x: Any, shape: Sequence[int]) -> Any:
    return x if surely_equal(x.shape, shape) else F.broadcast(x, shape)


def _whole(number: Any) -> Any:
    return number.truncated() if isinstance(number, Size) else int(number)


def _computed_mask(mask: Tensor) -> Any:
    if isinstance(mask, Variable) and mask.parent is not None and not get_auto_forward():
        raise TypeError(
            "a mask that the graph computes cannot be an index, since it may differ in each pass. "
            "Use F.bool_gather, F.bool_fill or F.where."
        )
    return values_of(mask, "a mask") != 0


def _parsed(entry: Any) -> Any:
    """One entry of a key as None, Ellipsis, a slice, an int, an array of integers or bools, or a Tensor."""
    if entry is None or entry is Ellipsis or type(entry) is int:
        return entry
    if isinstance(entry, slice):
        # nnabla takes floats as bounds, and truncates them.
        return slice(*[n if n is None else _whole(n) for n in (entry.start, entry.stop, entry.step)])
    if isinstance(example(entry), numbers.Integral):
        return _whole(entry)
    if isinstance(entry, Tensor):
        is_cast = (
            isinstance(entry, Variable) and entry.parent is not None and entry.parent.name == "TypedCast"
        )
        if entry._is_condition or (is_cast and entry.dtype == bool):
            return _computed_mask(entry)
        return _values(entry) if data_of(entry).dtype == bool else entry
    array = np.asarray(entry)
    if array.ndim == 0 and array.dtype.kind in "iu":
        return int(array)
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise TypeError(f"an index must be an integer, a slice, None, Ellipsis or an array, got {entry!r}")
    return array


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == bool


def _checked(index: Any, axis: int, shape: tuple[int, ...]) -> Any:
    """An index that is known now must be in range. A Tensor is checked when it is read."""
    if isinstance(index, Tensor):
        return index
    is_array = isinstance(index, np.ndarray)
    for extreme in ((index.min(), index.max()) if index.size else ()) if is_array else (index,):
        size: Any = shape[axis]
        if isinstance(size, Size) and example(extreme) == size.value:
            size = size.fixed()  # A loop over the array ends here.
        if not -size <= extreme < size:
            raise IndexError(f"index {extreme} is out of range for axis {axis} of shape {shape}")
    return index.astype(np.int64) if is_array else index


@dataclass
class _Selection:
    """What a key selects. Each axis is either sliced, or picked from; the picks broadcast to ``points``."""

    slices: list[slice]  # One for each axis.
    picks: dict[int, Any]  # By axis.
    points: tuple[int, ...]
    points_at: int  # How many sliced axes come before the points in the result.
    shape: tuple[int, ...]  # Of the result.
    places: list[int | None]  # Where each sliced axis is in the result, if there are no points.


def _entries(key: Any, shape: tuple[int, ...]) -> tuple[list[Any], bool]:
    """An entry for each axis, with the Nones between them; and whether all picks stand side by side."""
    given = [_parsed(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    used = sum(e.ndim if _is_mask(e) else e is not None and e is not Ellipsis for e in given)
    ellipses = sum(entry is Ellipsis for entry in given)
    if ellipses > 1:
        raise IndexError("an index may hold only one Ellipsis")
    if used > len(shape):
        raise IndexError(f"an array of shape {shape} takes at most {len(shape)} indices, got {used}")
    entries: list[Any] = []
    picking, axis = [], 0
    for position, entry in enumerate(given if ellipses else [*given, Ellipsis]):
        if entry is None:
            entries.append(None)
            continue
        if entry is Ellipsis:
            new = [slice(None)] * (len(shape) - used)
        elif isinstance(entry, slice):
            new = [entry]
        elif _is_mask(entry):
            if entry.ndim == 0 or entry.shape != shape[axis : axis + entry.ndim]:
                raise IndexError(f"a mask of shape {entry.shape} does not fit shape {shape} at axis {axis}")
            new = list(entry.nonzero())
            picking.append(position)
        else:
            new = [_checked(entry, axis, shape)]
            picking.append(position)
        entries += new
        axis += len(new)
    return entries, not picking or picking[-1] - picking[0] == len(picking) - 1


def _select(key: Any, shape: tuple[int, ...]) -> _Selection:
    entries, side_by_side = _entries(key, shape)
    slices: list[slice] = []
    picks: dict[int, Any] = {}
    sizes: list[int] = []
    places: list[int | None] = []
    points_at = place = 0
    for entry in entries:
        axis = len(slices)
        if entry is not None:
            places.append(len(sizes) if isinstance(entry, slice) else None)
        if entry is None:
            sizes.append(1)
        elif isinstance(entry, slice):
            slices.append(entry)
            sizes.append(slice_steps(entry, shape[axis])[2])
        else:
            if side_by_side and not picks:
                points_at, place = axis, len(sizes)
            slices.append(slice(None))
            picks[axis] = entry
    shapes = [pick.shape for pick in picks.values() if not isinstance(pick, _SCALARS)]
    try:
        points = broadcast_shapes(*shapes) if shapes else ()
    except ValueError:
        raise IndexError(f"index arrays of shapes {shapes} do not broadcast") from None
    return _Selection(slices, picks, points, points_at, (*sizes[:place], *points, *sizes[place:]), places)


def _fits_float32(size: Any) -> bool:
    """Whether it is a captured size that the graph can compute indices from."""
    return isinstance(size, Size) and -_EXACT_IN_FLOAT32 <= size <= _EXACT_IN_FLOAT32


def _stacked(indices: Sequence[Any], points: tuple[int, ...]) -> Any:
    """Indices, broadcast to ``points`` and listed along a new first axis."""
    indices = [F.constant(index, ()) if _fits_float32(index) else index for index in indices]
    tensors = [index for index in indices if isinstance(index, Tensor)]
    if not tensors:
        return np.array([np.broadcast_to(index, points) for index in indices], np.int64).reshape(
            len(indices), *points
        )
    if len(indices) == 1:
        return F.reshape(indices[0], (1, *points))
    wrap = type(tensors[0]).from_numpy_array
    return F.stack(
        *(
            _broadcast(i if isinstance(i, Tensor) else own_constant(wrap(np.asarray(i))), points)
            for i in indices
        )
    )


def get_item(x: Any, key: Any) -> Any:
    selection = _select(key, x.shape)
    slices, picks = selection.slices, selection.picks
    if all(isinstance(pick, _SCALARS) for pick in picks.values()):
        for axis, pick in picks.items():
            if isinstance(pick, Size):
                slices[axis] = slice(pick, pick % x.shape[axis] + 1)
            else:
                slices[axis] = slice(pick, pick + 1 or None)
        picks = {}
    if picks and any(isinstance(part, NdArray) for part in (x, *picks.values())):
        x = data_of(x)
        picks = {axis: data_of(pick) if isinstance(pick, Tensor) else pick for axis, pick in picks.items()}
    if not picks or any(part != slice(None) for part in slices):
        x = F.slice(x, [s.start for s in slices], [s.stop for s in slices], [s.step for s in slices])
    if not picks and selection.places != list(range(len(selection.shape))):
        return tagged(F.reshape(x, selection.shape), NEW_PLACES, selection.places)
    if picks:
        indices = _stacked(list(picks.values()), selection.points)
        order = [*picks, *(axis for axis in range(x.ndim) if axis not in picks)]
        x = F.gather_nd(x if order == sorted(order) else F.transpose(x, order), indices)
        if (before := selection.points_at) and (count := len(selection.points)):
            x = F.transpose(x, [*range(count, count + before), *range(count), *range(count + before, x.ndim)])
    return _reshaped(x, selection.shape)


def _coordinates(selection: _Selection, shape: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:
    """The indices that `scatter_nd` needs for a selection, and the shape of the data that goes with them."""
    axes = len(shape)
    while axes and axes - 1 not in selection.picks and selection.slices[axes - 1] == slice(None):
        axes -= 1
    ranges = {a: slice_steps(selection.slices[a], shape[a]) for a in range(axes) if a not in selection.picks}
    sizes, before = [length for _, _, length in ranges.values()], selection.points_at
    grid = (*sizes[:before], *selection.points, *sizes[before:])
    indices: dict[int, Any] = {}
    for position, (axis, (start, step, length)) in enumerate(ranges.items()):
        after = len(grid if position < before else sizes) - position - 1
        is_captured = any(isinstance(n, Size) for n in (start, step, length))
        arange = F.arange if is_captured and shape[axis] <= _EXACT_IN_FLOAT32 else np.arange
        indices[axis] = arange(start, start + length * step, step).reshape((length, *[1] * after))
    for axis, pick in selection.picks.items():
        index = _as_variable(pick) if isinstance(pick, Tensor) else pick
        is_spread = len(sizes) > before and not isinstance(index, _SCALARS)
        indices[axis] = index.reshape((*index.shape, *[1] * (len(sizes) - before))) if is_spread else index
    return _stacked([indices[axis] for axis in range(axes)], grid), grid + shape[axes:]


def _fitted(value: Any, shape: tuple[int, ...]) -> Any:
    """``value``, broadcast as an assignment in NumPy does."""
    extra = max(value.ndim - len(shape), 0)
    sizes = zip(reversed(value.shape), reversed((1,) * extra + shape), strict=False)
    if any(example(size) not in (1, example(wanted)) for size, wanted in sizes):
        raise RuntimeError(
            f"a value of shape {value.shape} cannot be assigned to a selection of shape {shape}"
        )
    return _broadcast(_reshaped(value, value.shape[extra:]), shape)


def _overwrite(x: Variable, step: Callable[[Variable], Variable]) -> None:
    """Make ``x`` the result of ``step`` on what it was.

    As in nnabla, functions that were built on ``x`` then read the result. They go on reading the old value if
    they have run already, under auto-forward, or if the step itself depends on any of them.
    """
    if x.function_references and not get_auto_forward():
        is_leaf = x.parent is None
        old = x.get_unlinked_variable()
        if not is_leaf:
            old.rewire_on(x)
        result = step(old)
        try:
            return x.rewire_on(result)
        except RuntimeError:  # That would make a cycle.
            if not is_leaf:
                x.rewire_on(old)
    x._stand_for(step(x).apply(name=x.name, persistent=x.persistent))


def set_item(x: Tensor, key: Any, value: Any) -> None:
    selection = _select(key, x.shape)
    if not isinstance(value, Tensor):
        value = np.asarray(value)
        if value.dtype.kind not in "biuf":
            raise TypeError(f"the value must be a number, an array, a Variable or an NdArray, got {value!r}")
    if isinstance(x, NdArray):
        return _set_now(x, key, value)
    indices, data_shape = _coordinates(selection, x.shape)
    data = _reshaped(_fitted(_as_variable(value), selection.shape), data_shape)

    def scatter(old: Variable) -> Any:
        # A leaf keeps its array, so that its twins see the change and `x.d` still feeds it. The result of a
        # function stays as it is, for that function's gradient.
        in_place = old.parent is None
        out = old if in_place else F.identity(old)
        index = _as_variable(indices)
        return bases.scatter_nd(data, index, out, outputs=[old.data] if in_place else None)

    _overwrite(x, scatter)


def _set_now(x: NdArray, key: Any, value: Any) -> None:
    """Write through a view, which costs only as much as the selection. The array becomes float32."""
    entries = [_parsed(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    known = [_values(entry) if isinstance(entry, Tensor) else entry for entry in entries]
    whole = [e.astype(np.int64) if isinstance(e, np.ndarray) and e.dtype.kind == "f" else e for e in known]
    values = _values(value) if isinstance(value, Tensor) else value
    x.get_data("rw", np.float32)[tuple(whole)] = values


def fill_where(x: Variable, mask: Any, value: float) -> Any:
    """`Variable.bool_fill_`. A leaf stays one, and its array is written when the result is computed."""
    if x.parent is None:
        return F.bool_fill(x, _as_variable(mask), value, outputs=[x.data])
    x._stand_for(F.bool_fill(x, _as_variable(mask), value).apply(name=x.name, persistent=x.persistent))
    return x
