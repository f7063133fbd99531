"""Helpers for gradient rules."""

from typing import Any

import nbla.functions as F
from nbla._core import Variable


def no_grad(x: Variable) -> Variable:
    """Stop gradients at ``x``, and return it."""
    return x.apply(need_grad=False)


def force_list(x: Any) -> list[Any]:
    """The items of a list or tuple, or else a list of ``x`` alone."""
    return list(x) if isinstance(x, list | tuple) else [x]


def sum_for_arithmetics(dx: Variable, x: Variable) -> Any:
    """``dx``, summed over the axes along which ``x`` was broadcast."""
    axes = [axis for axis, size in enumerate(x.shape) if size == 1 and dx.shape[axis] != 1]
    return F.sum(dx, axes, keepdims=True) if axes else dx
