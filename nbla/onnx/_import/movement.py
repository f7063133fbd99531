"""Moving a tensor's elements, whatever its dtype. Axes are counted from the front."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import nbla.functions as F
from nbla._core import Variable
from nbla.graph.sizes import Size, example, maximum, minimum
from nbla.onnx._import import dtypes
from nbla.onnx._import.shapes import LARGEST_SIZE, always_equal, always_same, any_free, at_most
from nbla.onnx._import.tensor import Constant, Tensor, call, count_up, from_number, full, single_number


def _moved(sources: Sequence[Tensor], variable: Variable, op: str, *arguments: Any, by: Any = None) -> Tensor:
    """The result ``variable`` of a float32 function, with its twin from the typed ``op`` if one is needed."""
    dtype, exact = sources[0].dtype, None
    if any(x.is_wide for x in sources):
        inputs = [x.exact for x in sources] + ([] if by is None else [by])
        exact = call(op, tuple(inputs), dtype.name, *arguments)
    limits = dtypes.union(*(x.limits for x in sources)) if dtype in dtypes.LIMITS else None
    return Tensor(dtype, variable, exact, limits)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if always_same(shape, x.shape):
        return x
    if x.foldable is not None and not any_free(shape):
        return Constant(x.foldable.reshape(shape))
    variable, exact = F.reshape(x.variable, shape), None
    if x.is_wide:  # A reshape keeps any dtype.
        exact = variable if x.exact is x.variable else F.reshape(x.exact, shape)
    return Tensor(x.dtype, variable, exact, None if x.is_float else x.limits)


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, laid along ``axis`` so that it broadcasts against ``rank`` axes."""
    return reshape(x, [x.size if i == axis else 1 for i in range(rank)])


def with_size(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """``shape`` with ``sizes`` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if list(axes) == list(range(x.ndim)):
        return x
    if x.foldable is not None:
        return Constant(x.foldable.transpose(axes))
    return _moved([x], F.transpose(x.variable, axes), "TypedTranspose", axes)


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    axes = list(range(x.ndim))
    axes.insert(x.axis(target), axes.pop(x.axis(source)))
    return transpose(x, axes)


def broadcast(x: Tensor, shape: Sequence[int]) -> Tensor:
    if x.foldable is not None and not any_free(shape):
        return Constant(np.broadcast_to(x.foldable, shape))
    filler = single_number(x)
    if x.number is not None:
        return full(shape, filler, x.dtype)
    x = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    if always_same(shape, x.shape):
        return x
    result = _moved([x], F.broadcast(x.variable, shape), "TypedBroadcast", shape)
    result.filler = filler
    return result


def _sliced(x: Tensor, start: Sequence[int], stop: Sequence[int], step: Sequence[int]) -> Tensor:
    return _moved([x], call("Slice", (x.variable,), start, stop, step), "TypedSlice", start, stop, step)


def _cut_at_any_size(x: Tensor, key: Sequence[slice]) -> Tensor:
    """The op clamps the bounds as Python does, once the sizes are known."""
    whole, bounds = (0, LARGEST_SIZE, 1), []
    for part in key:
        step = 1 if part.step is None else part.step
        first, last = whole[:2] if step > 0 else (-1, -LARGEST_SIZE)
        start, stop = first if part.start is None else part.start, last if part.stop is None else part.stop
        bounds.append((start, stop, step))
    if all(always_same(each, whole) for each in bounds):
        return x
    return _sliced(x, *zip(*bounds, strict=True))


def cut(x: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """Python's slicing, by axis."""
    key = tuple(slices.get(axis, slice(None)) for axis in range(x.ndim))
    if any_free(x.shape) or any(any_free((part.start, part.stop, part.step)) for part in slices.values()):
        return _cut_at_any_size(x, key)
    if x.foldable is not None:
        return Constant(x.foldable[key])
    ranges = [range(size)[part] or range(0) for size, part in zip(x.shape, key, strict=True)]
    if all(kept == range(size) for kept, size in zip(ranges, x.shape, strict=True)):
        return x
    ranges = [kept if len(kept) != 1 else range(kept[0], kept[0] + 1) for kept in ranges]
    start, step = [kept.start for kept in ranges], [kept.step for kept in ranges]
    stop = [kept.stop if kept.stop >= 0 else -size - 1 for kept, size in zip(ranges, x.shape, strict=True)]
    return _sliced(x, start, stop, step)


def flip(x: Tensor, axis: int) -> Tensor:
    return cut(x, {axis: slice(None, None, -1)})


def pick(x: Tensor, axis: int, index: int) -> Tensor:
    """One position of an axis, which goes."""
    return reshape(cut(x, {axis: slice(index, index + 1)}), with_size(x.shape, axis))


def _may_grow(x: Tensor, beside: Tensor, axis: int) -> bool:
    """Whether it fits along a free axis, as a decoder's cache does even while it is empty."""
    if x.ndim != beside.ndim or not isinstance(x.shape[axis], Size):
        return False
    rest, wanted = (list(map(example, with_size(y.shape, axis))) for y in (x, beside))
    return rest == wanted and 0 not in rest


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    """An empty part may have any shape."""
    filled = next((x for x in parts if example(x.size)), None)
    parts = [
        x for x in parts if (filled is not None and _may_grow(x, filled, axis)) or not x.is_empty
    ] or parts
    if len(parts) == 1:
        return parts[0]
    if len(arrays := [x.array for x in parts if x.array is not None]) == len(parts):
        return Constant(np.concatenate(arrays, axis))
    return _moved(parts, F.concatenate(*(x.variable for x in parts), axis=axis), "TypedConcatenate", axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concatenate([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _from_the_front(indices: Tensor, size: int) -> Variable:
    """Indices without negative ones. Any that is out of range stays so, and is refused when it is used."""
    if indices.array is not None:
        if indices.size and not dtypes.within(indices.limits, (-size, size - 1)):
            raise ValueError(f"indices must be from {-size} to {size - 1}, got {indices.limits}")
        if indices.limits[0] >= 0 or not isinstance(size, Size):
            return (indices if indices.limits[0] >= 0 else Constant(indices.array % size)).variable
    if indices.limits[0] >= 0:
        return indices.exact if at_most(size) > dtypes.WHOLE_IN_FLOAT32[1] else indices.variable
    negative = F.less_scalar(indices.variable, 0)
    if 2 * at_most(size) < dtypes.WHOLE_IN_FLOAT32[1]:
        return F.add2(indices.variable, negative * size)  # type: ignore[no-any-return]
    shift = call("TypedBinary", (negative, from_number(size, dtypes.INT64).exact), "int64", "Mul2")
    return call("TypedBinary", (indices.exact, shift), "int64", "Add2")  # type: ignore[no-any-return]


def gather(x: Tensor, indices: Tensor, axis: int, batch_dims: int = 0) -> Tensor:
    """``x[..., indices, ...]``. The first ``batch_dims`` axes of the two go together."""
    size, shape = x.shape[axis], with_size(x.shape, axis, *indices.shape[batch_dims:])
    if indices.is_float:
        raise ValueError(f"indices must be integers, got {indices}")
    if indices.number is not None and -size <= indices.number < size:
        return reshape(pick(x, axis, indices.number % size), shape)
    if x.array is not None and indices.array is not None and not batch_dims:
        return Constant(np.take(x.array, indices.array, axis))
    positions = _from_the_front(reshape(indices, indices.shape or (1,)), size)
    variable = F.gather(x.variable, positions, axis, batch_dims) if axis else F.embed(positions, x.variable)
    return reshape(_moved([x], variable, "TypedGather", axis, batch_dims, by=positions), shape)


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's ``take_along_axis``, for indices that have the shape of ``x`` on the other axes."""
    last = x.ndim - 1
    return move_axis(gather(move_axis(x, axis, last), move_axis(indices, axis, last), last, last), last, axis)


def multiples(count: int, step: int) -> Tensor:
    return count_up(count) * step if any_free((count, step)) else Constant(np.arange(count) * step)


def locate(coordinates: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
    """Positions in a flat array of ``shape``. Looking each coordinate up in a table also checks it."""
    terms = [
        gather(multiples(shape[axis], math.prod(shape[axis + 1 :])), indices, 0)
        for axis, indices in enumerate(coordinates)
    ]
    return sum(terms[1:], terms[0])


def scatter(base: Tensor, positions: Tensor, updates: Tensor, function: str) -> Tensor:
    """``base`` (rows, inner), where ``function`` joins each row of ``updates`` to the row at its position."""
    if updates.is_empty:
        return base
    in_float32 = base.computes_in_float32 and updates.computes_in_float32
    index = reshape(positions, (1, positions.size)).exact
    if in_float32 and function == "Assign":
        limits = None if base.is_float else dtypes.union(base.limits, updates.limits)
        y = F.scatter_nd(updates.variable, index, out=base.variable * 1)  # It writes to `out`, so a copy.
        return Tensor(base.dtype, y, limits=limits)
    if in_float32 and function == "Add2" and base.is_float:
        return Tensor(base.dtype, base.variable + F.scatter_nd(updates.variable, index, base.shape, add=True))
    dtype = dtypes.FLOAT32 if base.dtype in dtypes.NARROW_FLOATS else base.dtype
    inputs = base.exact, positions.exact, updates.exact
    return Tensor.typed(base.dtype, call("TypedScatter", inputs, dtype.name, function))


def _may_cut(width: int) -> bool:
    return isinstance(width, Size) or width < 0


def _added(width: int, opposite: int, size: int) -> Any:
    """How many elements a width adds. A cut from the opposite end may go on into them."""
    added = maximum(width, 0)
    return minimum(added, size) if _may_cut(opposite) and not always_equal(added, 0) else added


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: Tensor) -> Tensor:
    """``value`` before and after each axis. A negative width cuts."""
    sizes = [size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    if any(size < 0 for size in sizes):
        raise ValueError(f"the widths {list(widths)} cut away more than shape {x.shape} has")
    ends = {
        axis: slice(maximum(-before, 0), maximum(x.shape[axis] + after, 0))
        for axis, (before, after) in enumerate(widths)
        if _may_cut(before) or _may_cut(after)
    }
    widths = [
        (_added(before, after, size), _added(after, before, size))
        for (before, after), size in zip(widths, sizes, strict=True)
    ]
    x = cut(x, ends)
    if x.is_empty:
        return broadcast(reshape(value, ()), sizes)
    padded = [axis for axis, sides in enumerate(widths) if not always_same(sides, (0, 0))]
    if padded and x.dtype in dtypes.NARROW_FLOATS and value.number is not None:
        flat = [width for sides in widths[padded[0] :] for width in sides]
        return Tensor(x.dtype, F.pad(x.variable, flat, "constant", value.number))
    for axis in padded:
        before, after = (broadcast(reshape(value, ()), with_size(x.shape, axis, n)) for n in widths[axis])
        x = concatenate([before, x, after], axis)
    return x
