"""Methods of Variable and NdArray that are made of several functions."""

from typing import Any

import nbla.functions as F
from nbla._core import Function, NdArray, Variable
from nbla.graph.types import Axes, Tensor


def matmul(a: Any, b: Any) -> Any:
    """``a @ b``, by NumPy's rules."""
    for x in (a, b):
        if not isinstance(x, Variable | NdArray) or x.ndim == 0:
            raise TypeError(f"@ takes Variables or NdArrays with at least one axis, got {x!r}")
    if b.ndim == 2:
        return F.affine(a, b, base_axis=a.ndim - 1)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    a = a if a.ndim > 1 else F.reshape(a, (1, a.size))
    b = b if b.ndim > 1 else F.reshape(b, (b.size, 1))
    product = F.batch_matmul(a, b)
    return product if rows and columns else F.reshape(product, product.shape[:-2] + rows + columns)


def variance(x: Tensor, axis: Axes | None, ddof: int, keepdims: bool) -> Any:
    """``x.var(...)``, by NumPy's rules."""
    mean = F.mean(x, axis, keepdims=True)
    squares = F.squared_error(x, mean)
    if ddof == 0:
        return F.mean(squares, axis, keepdims)
    count = x.size // mean.size if mean.size else 0
    if count <= ddof:
        raise ValueError(f"var: ddof must be less than the {count} elements that are reduced, got {ddof}")
    return F.sum(squares, axis, keepdims) / (count - ddof)


def frozen_copy(root: Variable) -> Variable:
    """The graph of ``root`` once more, over twins of its leaves that need no gradient."""
    copies: dict[Variable, Variable] = {}

    def copy_of(x: Variable | None) -> Variable | None:
        if x is None:
            return None
        return copies[x] if x.parent else x.get_unlinked_variable(need_grad=False)

    def rebuild(function: Function) -> None:
        originals = function.outputs
        results = function(*map(copy_of, function.all_inputs), n_outputs=len(originals))
        for original, result in zip(originals, results if len(originals) > 1 else [results], strict=True):
            copies[original] = result.apply(persistent=original.persistent, name=original.name)

    root.visit(rebuild)
    return copy_of(root) or root
