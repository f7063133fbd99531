"""Nodes that compute with free sizes. They give expressions, and add nothing to the graph.

A node that has no rule here goes to its converter, which computes it in the graph. That is right as well,
but a shape that follows from such a result fixes the sizes behind it.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbla.graph.sizes import Size, choose, maximum, minimum, one_if_equal, one_if_less
from nbla.onnx._import import dtypes
from nbla.onnx._import.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, Limits
from nbla.onnx._import.program import Array, Node
from nbla.onnx._import.shapes import nearest_float32
from nbla.onnx._import.tensor import Constant, FromSizes, Tensor, from_numbers, integers

_MOST_ELEMENTS = 64
_MOST_EXPONENT = 4
# Floats within this range keep clear of overflow and underflow, which expressions do not have.
_ORDINARY = (1e-12, 1e12)
_DTYPES = {FLOAT32, FLOAT64, *dtypes.LIMITS} - {np.dtype(np.uint64)}

# These only move the elements of their first input; Concat, those of all.
_MOVING = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVING |= {"GatherElements", "Transpose", "Unsqueeze"}


class _NoExpression(Exception):
    """The graph has to compute it."""


def _divide(a: Any, b: Any, dtype: DType) -> Any:
    if b == 0:
        raise _NoExpression
    if dtype in dtypes.FLOATS:
        return a / b
    signs_differ = 1 - one_if_equal(one_if_less(a, 0), one_if_less(b, 0))
    return abs(a) // abs(b) * (1 - 2 * signs_differ)


def _remainder(a: Any, b: Any, dtype: DType, fmod: int) -> Any:
    if dtype in dtypes.FLOATS or b == 0:
        raise _NoExpression
    return a - _divide(a, b, dtype) * b if fmod else a % b


def _power(base: Any, exponent: Any, dtype: DType) -> Any:
    if isinstance(exponent, Size) or abs(exponent) > _MOST_EXPONENT:
        raise _NoExpression
    if dtype not in dtypes.FLOATS and not (isinstance(exponent, int) and exponent >= 0):
        raise _NoExpression
    if (exponent < 0 and base == 0) or (exponent % 1 and base < 0):
        raise _NoExpression
    return base**exponent


_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "And": operator.mul,
    "Max": maximum,
    "Min": minimum,
    "Mul": operator.mul,
    "Or": maximum,
    "Sub": operator.sub,
    "Xor": lambda a, b: 1 - one_if_equal(a, b),
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "Abs": abs,
    "Ceil": math.ceil,
    "Floor": math.floor,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Relu": lambda a: maximum(a, 0),
}
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Equal": one_if_equal,
    "Greater": lambda a, b: one_if_less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - one_if_less(a, b),
    "Less": one_if_less,
    "LessOrEqual": lambda a, b: 1 - one_if_less(b, a),
}
_REDUCTIONS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


def _converted(number: Any, dtype: DType) -> Any:
    """Rounded or wrapped around, as ``dtype`` holds it."""
    if dtype in dtypes.FLOATS:
        return nearest_float32(number * 1.0) if dtype == FLOAT32 else number * 1.0
    if dtype == BOOL:
        return 1 - one_if_equal(number, 0)
    whole, (low, high) = number.truncated() if isinstance(number, Size) else int(number), dtypes.LIMITS[dtype]
    if dtype == INT64 and isinstance(whole, Size):  # An expression that overflows is refused.
        return whole
    return (whole - low) % (high - low + 1) + low


def _elements(x: Any) -> Array:
    """Python's numbers and Sizes."""
    if isinstance(x, FromSizes):
        return x.elements
    if not isinstance(x, Constant) or x.size > _MOST_ELEMENTS or x.dtype not in _DTYPES:
        raise _NoExpression
    if x.is_float and not all(n == 0 or _ORDINARY[0] < abs(n) < _ORDINARY[1] for n in x.array.flat):
        raise _NoExpression
    return x.array.astype(INT64 if x.dtype == BOOL else x.dtype).astype(object)


def _each(function: Callable[..., Any], inputs: Sequence[Any], dtype: DType) -> Tensor:
    if dtype not in _DTYPES:
        raise _NoExpression
    operands = np.broadcast_arrays(*map(_elements, inputs))
    numbers = [_converted(function(*each), dtype) for each in zip(*(x.flat for x in operands), strict=True)]
    return from_numbers(numbers, operands[0].shape, dtype)


def _moved(sources: Sequence[Any], others: Sequence[Any], convert: Callable[..., Any]) -> Any:
    """The converter moves the positions of the elements, which shows where each goes."""
    if not all(x is None or isinstance(x, Constant) for x in others):
        raise _NoExpression
    pool: list[Any] = []
    positions = []
    for x in sources:
        positions.append(Constant(len(pool) + np.arange(x.size).reshape(x.shape)))
        pool += _elements(x).flat
    limits: Limits | None = None if sources[0].is_float else dtypes.union(*(x.limits for x in sources))
    moved = convert(*positions, *others)
    results = moved if isinstance(moved, tuple) else (moved,)
    if any(y.array is None or y.size > _MOST_ELEMENTS for y in results):
        raise _NoExpression
    return tuple(from_numbers([pool[i] for i in y.array.flat], y.shape, x.dtype, limits) for y in results)


def _reduced(function: Callable[[Any, Any], Any], x: Any, axes: Any, keywords: dict[str, Any]) -> Tensor:
    """Of a vector."""
    over = integers(axes or keywords.get("axes") or [])
    if x.ndim != 1 or over not in ([], [0], [-1]) or keywords.get("noop_with_empty_axes"):
        raise _NoExpression
    total = functools.reduce(lambda a, b: _converted(function(a, b), x.dtype), _elements(x))
    return from_numbers([total], (1,) if keywords["keepdims"] else (), x.dtype)


def _result(op: str, inputs: Sequence[Any], keywords: dict[str, Any], convert: Callable[..., Any]) -> Any:
    first, dtype = inputs[0], getattr(inputs[0], "dtype", FLOAT32)
    if op in _MOVING:
        count = len(inputs) if op == "Concat" else 1
        if not all(isinstance(x, Constant | FromSizes) and x.size <= _MOST_ELEMENTS for x in inputs[:count]):
            raise _NoExpression
        return _moved(inputs[:count], inputs[count:], functools.partial(convert, **keywords))
    if op in _FOLDS:
        return _each(lambda *numbers: functools.reduce(_FOLDS[op], numbers), inputs, dtype)
    if op in _UNARY:
        return _each(_UNARY[op], inputs, dtype)
    if op in _COMPARISONS:
        return _each(_COMPARISONS[op], inputs, BOOL)
    if op in _REDUCTIONS and isinstance(first, FromSizes):
        return _reduced(_FOLDS[_REDUCTIONS[op]], first, inputs[1] if inputs[1:] else None, keywords)
    match op:
        case "Cast" | "CastLike":
            target = dtypes.from_code(keywords["to"]) if op == "Cast" else inputs[1].dtype
            return first if target == dtype else _each(lambda a: a, [first], target)
        case "Clip" if not keywords:
            for function, bound in zip((maximum, minimum), inputs[1:], strict=False):
                first = first if bound is None else _each(function, [first, bound], dtype)
            return first
        case "Div":
            return _each(lambda a, b: _divide(a, b, dtype), inputs, dtype)
        case "Mod":
            return _each(lambda a, b: _remainder(a, b, dtype, keywords["fmod"]), inputs, dtype)
        case "Pow":
            return _each(lambda a, b: _power(a, b, dtype), inputs, dtype)
        case "Reciprocal":
            return _each(lambda a: _divide(1.0, a, dtype), inputs, dtype)
        case "Sqrt":
            return _each(lambda a: _power(a, 0.5, dtype), inputs, dtype)
        case "Where":
            return _each(choose, inputs, inputs[1].dtype)
    raise _NoExpression


def with_sizes(
    node: Node, inputs: Sequence[Any], keywords: dict[str, Any], convert: Callable[..., Any]
) -> Any:
    """What a converter would give for a node that reads free sizes, or None if there is no expression."""
    try:
        return None if node.domain else _result(node.op, inputs, keywords, convert)
    except _NoExpression:
        return None
