"""Shape rules on sizes that may be free. They hold wherever the op itself takes the sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nbla.graph.polynomials import (
    LARGEST_SIZE,
    choose,
    is_free,
    maximum,
    minimum,
    never_less,
    one_if_equal,
    one_if_less,
)
from nbla.onnx._export.tensor import Ints, Shape


def with_size(shape: Ints, axis: int, size: Any) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], size, *shape[axis + 1 :])


def along(rank: int, axis: int, size: Any, others: int = 0) -> Shape:
    return with_size([others] * rank, axis, size)


def _broadcast_size(a: Any, b: Any) -> Any:
    if a in (b, 1) or b == 1:
        return b if a == 1 else a
    if not (is_free(a) and is_free(b)):
        return b if is_free(a) else a
    return choose(one_if_equal(a, 1), b, a)


def broadcast_shapes(*shapes: Ints) -> Shape:
    result: list[Any] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = _broadcast_size(result[axis], size)
    return tuple(result)


def common_shape(shapes: Sequence[Ints]) -> Shape:
    """Of arrays whose shapes must be equal. A fixed size tells the most."""
    return tuple(min(sizes, key=is_free) for sizes in zip(*shapes, strict=True))


def inferred_shape(before: Ints, shape: Ints) -> Shape:
    """That of a reshape, with the size for which -1 stands."""
    if -1 not in shape:
        return tuple(shape)
    dividends, divisors = list(before), []
    for size in (size for size in shape if size != -1):
        dividends.remove(size) if size in dividends else divisors.append(size)
    return with_size(shape, shape.index(-1), math.prod(dividends) // math.prod(divisors))


def is_open(stop: Any, size: Any) -> bool:
    """Whether a bound lies at the end of the axis or past it. Files write 2^31 - 1 for that."""
    return never_less(stop, size) or (is_free(size) and never_less(stop, LARGEST_SIZE))


def slice_bound(index: Any, size: Any, step: int) -> Any:
    """As Python resolves it."""
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)
    if is_open(index, size):
        return highest
    if is_open(-index, size - lowest):
        return lowest
    from_start = index if index == 0 and step > 0 else minimum(index, highest)
    return choose(one_if_less(index, 0), maximum(index + size, lowest), from_start)


def slice_length(size: Any, start: Any, stop: Any, step: Any) -> Any:
    if not is_free([size, start, stop, step]):
        return len(range(size)[start:stop:step])
    distance = slice_bound(stop, size, step) - slice_bound(start, size, step)
    if step > 0 and never_less(start, 0):  # A start that is too large needs no cutting back.
        distance = slice_bound(stop, size, step) - start
    count = -(-distance // step)
    return count if distance == (size if step > 0 else -size) else maximum(count, 0)
