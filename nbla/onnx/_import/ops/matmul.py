"""Products of matrices, and what else linear algebra has."""

from __future__ import annotations

import math
import string
from typing import Any

import nbla.functions as F
from nbla.graph.sizes import broadcast_shapes, surely_equal
from nbla.onnx._import.arithmetic import cast, matmul, reduce
from nbla.onnx._import.dtypes import FLOAT64, NARROW_FLOATS
from nbla.onnx._import.movement import broadcast, cut, move_axis, reshape, transpose
from nbla.onnx._import.registry import converter
from nbla.onnx._import.tensor import Tensor

converter("MatMul")(matmul)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return x * factor if x.is_float or factor.is_integer() else cast(cast(x, FLOAT64) * factor, x.dtype)


@converter("Gemm", since=7)
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Any:
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, got shape {b.shape}")
    a, b = move_axis(a, -1, -2) if transA and a.ndim > 1 else a, move_axis(b, 0, 1) if transB else b
    if c is None or beta == 0:
        return _scaled(matmul(a, b), alpha)
    bias = _scaled(c, beta)
    if (
        alpha == 1
        and a.dtype in NARROW_FLOATS
        and a.ndim > 1
        and not (a.is_empty or b.is_empty)
        and surely_equal(c.shape, b.shape[1:])
    ):
        return F.affine(a.variable, b.variable, bias.variable, a.ndim - 1)
    product = _scaled(matmul(a, b), alpha)
    if broadcast_shapes(product.shape, c.shape) != product.shape:
        raise ValueError(f"C {c.shape} must broadcast to the shape of the product, {product.shape}")
    return product + bias


@converter("Det", float32=True)
def det(x: Tensor) -> Tensor:
    matrices = reshape(x, (math.prod(x.shape[:-2]), *x.shape[-2:]))
    return reshape(Tensor(x.dtype, F.batch_det(matrices.variable)), x.shape[:-2])


def _labels(equation: str, operands: tuple[Tensor, ...]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result, with ellipses written out."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise ValueError(f"the equation {equation!r} has {len(terms)} terms, for {len(operands)} inputs")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    hidden = [x.ndim - len(term) + 3 if "..." in term else 0 for term, x in zip(terms, operands, strict=True)]
    batch = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(
            sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        )
    terms = [
        term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, hidden, strict=True)
    ]
    if any(len(term) != x.ndim for term, x in zip(terms, operands, strict=True)):
        raise ValueError(f"the equation {equation!r} does not fit the inputs {list(operands)}")
    return terms, result.replace("...", batch)


def _arranged(x: Tensor, term: str, *groups: str) -> Tensor:
    """With one axis for each group of letters."""
    shape = [math.prod(x.shape[term.index(letter)] for letter in group) for group in groups]
    return reshape(transpose(x, [term.index(letter) for letter in "".join(groups)]), shape)


def _simplified(x: Tensor, term: str, needed: str) -> tuple[Tensor, str]:
    """Take the diagonal for a repeated letter, and sum over those that are not ``needed``."""
    while letter := next((letter for letter in term if term.count(letter) > 1), ""):
        term = term.replace(letter, "#", 1)
        rest, size = term.replace("#", "").replace(letter, "", 1), x.shape[term.index("#")]
        order = [term.index("#"), term.index(letter)]
        order += [axis for axis in range(x.ndim) if axis not in order]
        square = reshape(transpose(x, order), [size * size, *(x.shape[axis] for axis in order[2:])])
        x, term = cut(square, {0: slice(None, None, size + 1)}), letter + rest
    unused = [axis for axis, letter in enumerate(term) if letter not in needed]
    return reduce("Add2", x, unused, keepdims=False), "".join(letter for letter in term if letter in needed)


@converter("Einsum")
def einsum(*operands: Tensor, equation: str) -> Any:
    if operands[0].dtype in NARROW_FLOATS and not any(x.is_empty for x in operands):
        return F.einsum(*(x.variable for x in operands), equation=equation)
    terms, result = _labels(equation, operands)
    a, left = _simplified(operands[0], terms[0], "".join([*terms[1:], result]))
    for place in range(1, len(operands)):
        later = "".join([*terms[place + 1 :], result])
        b, right = _simplified(operands[place], terms[place], left + later)
        sizes = dict(zip(left, a.shape, strict=True))
        sizes |= {
            letter: n for letter, n in zip(right, b.shape, strict=True) if n != 1 or letter not in sizes
        }
        a, b = (
            broadcast(a, [sizes[letter] for letter in left]),
            broadcast(b, [sizes[letter] for letter in right]),
        )
        batch = "".join(letter for letter in left if letter in right and letter in later)
        inner = "".join(letter for letter in left if letter in right and letter not in later)
        rows = "".join(letter for letter in left if letter not in right)
        columns = "".join(letter for letter in right if letter not in left)
        product = matmul(_arranged(a, left, batch, rows, inner), _arranged(b, right, batch, inner, columns))
        left = batch + rows + columns
        a = reshape(product, [sizes[letter] for letter in left])
    return _arranged(a, left, *result)
