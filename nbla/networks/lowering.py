"""Functions in terms that nnabla 1.39 knows.

`nbla.grad` builds graphs from internal ops, which files cannot name, and some public functions take inputs
that 1.39 refuses. A rule here computes the same values from plain functions.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import nbla.functions as F
from nbla._core import Function, OpType, Variable
from nbla.graph.marks import NEW_PLACES, tagged

Rule = Callable[..., Any]
"""Takes a function's inputs and, by name, its arguments. None means that it cannot be expressed."""

# In 1.39 these broadcast only between inputs with equally many axes.
_ELEMENTWISE = {
    *("Add2", "BcAdd2", "Sub2", "Mul2", "Div2", "Pow2", "Mod2", "Minimum2", "Maximum2", "ATan2"),
    *("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"),
    *("LogicalAnd", "LogicalOr", "LogicalXor", "SquaredError", "AbsoluteError", "HuberLoss"),
    *("EpsilonInsensitiveLoss", "BinaryCrossEntropy", "BinaryError"),
}


def _with_axes(x: Variable, count: int) -> Variable:
    added = count - x.ndim
    return x if added <= 0 else tagged(F.reshape(x, (1,) * added + x.shape), NEW_PLACES, range(added, count))


def _select(*operands: Variable) -> Any:
    padded = [_with_axes(x, max(1, *(x.ndim for x in operands))) for x in operands]
    shape = tuple(0 if 0 in sizes else max(sizes) for sizes in zip(*(x.shape for x in padded), strict=True))
    condition, x_true, x_false = (x if x.shape == shape else F.broadcast(x, shape) for x in padded)
    y = F.where(condition, x_true, x_false)
    return y if any(x.ndim for x in operands) else F.reshape(y, ())


def _round_halves_to_even(x: Variable) -> Any:
    away = F.round(x)
    return _select(F.equal_scalar(F.abs(x - away), 0.5), F.round(x * 0.5) * 2, away)


def _matrix_product(a: Variable, b: Variable, bias: Variable | None) -> Any:
    if b.ndim == 2:
        return F.affine(a, b, bias, base_axis=a.ndim - 1)
    product = F.batch_matmul(a, b)
    return product if bias is None else product + bias


def _product_of_two_matrices(a: Variable, b: Variable, transpose_a: bool, transpose_b: bool) -> Any:
    return F.affine(
        F.transpose(a, (1, 0)) if transpose_a else a, F.transpose(b, (1, 0)) if transpose_b else b
    )


def _convolution(
    x: Variable, weight: Variable, bias: Variable | None, shape: list[int], **window: Any
) -> Any:
    return F.convolution(x, weight, bias, **window)


def _deconvolution(
    y: Variable, weight: Variable, bias: Variable | None, shape: list[int], **window: Any
) -> Any:
    reached = F.deconvolution(y, weight, bias, **window).shape
    rest = [wanted - size for wanted, size in zip(shape[2:], reached[2:], strict=True)]
    return F.deconvolution(y, weight, bias, output_padding=rest, **window)


def _unslice(x: Variable, start: list[int], stop: list[int], step: list[int], shape: list[int]) -> Any:
    if set(step) != {1} or min(start) < 0:
        return None
    sides = [(first, total - first - size) for first, size, total in zip(start, x.shape, shape, strict=True)]
    while len(sides) > 1 and sides[0] == (0, 0):
        del sides[0]
    return F.pad(x, [width for side in sides for width in side])


_INTERNAL: dict[str, Rule] = {
    "After": lambda x, earlier: F.identity(x),
    "ConvDataGradient": _deconvolution,
    "ConvForward": _convolution,
    "Expm1": lambda x: F.tanh(x * 0.5) * (F.exp(x) + 1),
    "ExtremeOver": lambda x, axes, largest: (F.max if largest else F.min)(x, axes, keepdims=True),
    "Log1p": lambda x: _select(F.less_scalar(F.abs(x), 0.5), F.atanh(x / (x + 2)) * 2, F.log(x + 1)),
    "MatMul": _matrix_product,
    "Normalize": lambda x, mean, scale, gamma, beta: (x - mean) * scale * gamma + beta,
    "NormalizeGradient": lambda dy, x, mean, a, b, offset: dy * a + (x - mean) * b + offset,
    "Rint": _round_halves_to_even,
    "Scalar": lambda val: F.constant(val),
    "Select": _select,
    "SlopedReLU": lambda x, slope: F.relu(x) + F.minimum_scalar(x, 0) * slope,
    "Sqrt": lambda x: x**0.5,
    "SumOver": lambda x, axes: F.sum(x, axes, keepdims=True) if axes else F.identity(x),
    "Unslice": _unslice,
}


def _pool_rows(
    kind: str, x: Variable, kernel: list[int], stride: list[int], pad: list[int], **rest: Any
) -> Any:
    """1.39 pools over two axes or three, so a line becomes an image of one row."""
    axis = x.ndim - 1 - rest["channel_last"]
    image = F.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
    y = getattr(F, OpType(kind).function_name)(image, [1, *kernel], [1, *stride], pad=[0, *pad], **rest)
    return F.reshape(y, y.shape[:axis] + y.shape[axis + 1 :])


def _rule_for_inputs(function: Function, shapes: Sequence[tuple[int, ...]]) -> Rule | None:
    kind, ranks, result = function.name, {len(shape) for shape in shapes}, function.outputs[0].shape
    if (kind in _ELEMENTWISE or kind == "BatchMatmul") and len(ranks) > 1:
        return lambda *inputs, **_: function(*(_with_axes(x, max(ranks)) for x in inputs))
    if kind == "BatchMatmul" and ranks == {2}:
        return _product_of_two_matrices
    if kind in ("MaxPooling", "AveragePooling", "SumPooling") and len(function.arguments["kernel"]) == 1:
        return functools.partial(_pool_rows, kind)
    if kind == "Tile" and function.inputs[0].parent is None and shapes[0] == (1, *result[1:]):
        return lambda x, **_: F.broadcast(
            x, result
        )  # A copy for each sample, which can follow the batch size.
    if kind == "Concatenate" and len(shapes) == 1:
        return lambda x, **_: F.identity(x)
    if kind == "Split" and len(function.outputs) == 1:
        axis = function.arguments["axis"] % len(shapes[0])
        places = [*range(axis), None, *range(axis, len(result))]
        return lambda x, **_: tagged(F.reshape(x, result), NEW_PLACES, places)
    return None


def rule_for(function: Function) -> Rule | None:
    """How to express ``function`` in a file, if it cannot go there as it is."""
    return _INTERNAL.get(function.name) or _rule_for_inputs(function, [x.shape for x in function.inputs])
