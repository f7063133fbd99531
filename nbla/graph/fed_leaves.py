"""Telling the data that a program fed from the constants of its network, so that no file gets the data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from nbla._core import Variable, ancestors
from nbla.graph.marks import CONSTANT


def holds_fed_values(leaf: Variable, batch_size: int) -> bool:
    """Whether a program may have fed a leaf, rather than made it from an array once and for all."""
    if leaf.info is CONSTANT or leaf.data.modification_count == 0:
        return False
    # Reading through .d counts as a write, so the count matters only for the shape of a batch.
    made_at = leaf._made_from_array_at
    is_fed = made_at is None or (made_at != leaf.data.modification_count and leaf.shape[:1] == (batch_size,))
    return is_fed and bool(leaf.data.get_data("r").any())


def unlisted_leaves(listed: Iterable[Variable], outputs: Iterable[Variable]) -> Iterator[Variable]:
    """The leaves behind ``outputs`` that are neither ``listed``, parameters nor twins of results."""
    outputs = list(outputs)
    functions = ancestors(outputs)
    known = {x.data for x in listed} | {y.data for function in functions for y in function.outputs}
    for x in dict.fromkeys([*outputs, *(x for function in functions for x in function.inputs)]):
        if x.parent is None and x.data not in known and not (x.need_grad or x._is_parameter):
            yield x


def holds_a_fed_batch(leaf: Variable) -> bool:
    """For a leaf with the shape of a batch. One number throughout, as in a mask of ones, is no data."""
    if not leaf.size or not holds_fed_values(leaf, leaf.shape[0]):
        return False
    values = leaf.data.get_data("r")
    return bool((values != values.flat[0]).any())


def fed_leaf_error(shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"a variable of shape {shape} was fed values, but is no input, and the file would hold them. "
        "List it as an input; or, if it is a constant, make it with nn.Variable.from_numpy_array"
    )
