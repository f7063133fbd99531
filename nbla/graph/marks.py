"""What the library notes on variables and functions, mostly so that saving a graph need not guess."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import TypeVar

from nbla._core import Variable

_Result = TypeVar("_Result")

CONSTANT = "constant"
"""As the ``info`` of a leaf: its values belong to the network, whatever its shape."""

ZEROS = "zeros"
"""As the ``info`` of a leaf: a first state. While it holds zeros, it is like ``F.constant(0, shape)``."""

OPEN_AXES = "open_axes"
"""The tag of a slice: the axes of its input for which neither bound was written."""

NEW_PLACES = "new_places"
"""The tag of a reshape that only adds or drops axes of size 1: where each axis goes, or None."""

DIVISOR = "divisor"
"""The tag of the product that stands for ``x / number``: that number, as an int if it was written so."""

OWN_FACTOR = "own_factor"
"""The tag of a product whose factor the library has worked out, from something other than the batch size."""

MASK = "mask"
"""The tag of a function that makes a mask of minus infinity from finite numbers."""

frozen: weakref.WeakSet[Variable] = weakref.WeakSet()
"""The parameters that get no gradient, although their layers ask for one."""


def own_constant(leaf: _Result) -> _Result:
    """Mark a leaf that the library has made itself."""
    if isinstance(leaf, Variable):
        leaf.info = CONSTANT
    return leaf


def tagged(result: _Result, tag: str, axes: Iterable[int | None] = ()) -> _Result:
    """Tag the function behind a result, if it has one."""
    if isinstance(result, Variable) and (function := result.parent) is not None:
        function.tags[tag] = tuple(axes)
    return result
