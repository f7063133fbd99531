"""The ops of imported models that work in other dtypes than float32."""

from __future__ import annotations

import math

import numpy as np

from nbla.onnx._export.builder import element_type
from nbla.onnx._export.converters import elementwise, indexing, movement, reduction
from nbla.onnx._export.tensor import Ints, Tensor, Unsupported
from nbla.onnx._export.translator import Translator, converts

_BINARY = {
    **elementwise.ONNX_NAMES,
    "Equal": "Equal",
    "Less": "Less",
    "LessEqual": "LessOrEqual",
    **{f"Bit{name}": f"Bitwise{name}" for name in ("And", "Or", "Xor")},
}
_ON_BOOLEANS = {"BitAnd": "And", "BitOr": "Or", "BitXor": "Xor", "Minimum2": "And", "Maximum2": "Or"}
_COMBINATIONS = {
    "Add2": ("Sum", "add"),
    "Mul2": ("Prod", "mul"),
    "Maximum2": ("Max", "max"),
    "Minimum2": ("Min", "min"),
}


@converts("TypedCast")
def cast(g: Translator, x: Tensor, dtype: str) -> Tensor:
    if dtype == "bfloat16":
        raise Unsupported("bfloat16 is not exported")
    return g.cast(x, dtype)


@converts("TypedReinterpret")
def reinterpret(g: Translator, x: Tensor, dtype: str, to: str) -> Tensor:
    if to == "bfloat16":
        raise Unsupported("bfloat16 is not exported")
    return g.node("BitCast", cast(g, x, dtype), to=element_type(to), typed=to, shaped=x.shape)


@converts("TypedTranspose")
def transpose(g: Translator, x: Tensor, dtype: str, axes: Ints) -> Tensor:
    return movement.transpose(g, cast(g, x, dtype), axes)


@converts("TypedBroadcast")
def broadcast(g: Translator, x: Tensor, dtype: str, shape: Ints) -> Tensor:
    return g.broadcast(cast(g, x, dtype), shape)


@converts("TypedSlice")
def slice_(g: Translator, x: Tensor, dtype: str, start: Ints, stop: Ints, step: Ints) -> Tensor:
    return movement.slice_(g, cast(g, x, dtype), start, stop, step)


@converts("TypedConcatenate")
def concatenate(g: Translator, *parts: Tensor, dtype: str, axis: int) -> Tensor:
    return movement.concatenate(g, *(cast(g, x, dtype) for x in parts), axis=axis)


@converts("TypedGather")
def gather(
    g: Translator, x: Tensor, indices: Tensor, dtype: str, axis: int, batch_dims: int
) -> Tensor | None:
    return indexing.gather(g, cast(g, x, dtype), indices, axis, batch_dims)


@converts("TypedSelect")
def select(g: Translator, condition: Tensor, x_true: Tensor, x_false: Tensor, dtype: str) -> Tensor:
    condition, x_true, x_false = g.truth(condition), cast(g, x_true, dtype), cast(g, x_false, dtype)
    if dtype == "bool":  # Runtimes have no Where for it.
        return (condition & x_true) | (~condition & x_false)
    return g.where(condition, x_true, x_false)


@converts("TypedUnary")
def unary(g: Translator, x: Tensor, function: str) -> Tensor:
    x = g.cast(x, np.float64)
    if function in ("Expm1", "Log1p"):
        return elementwise.expm1(g, x) if function == "Expm1" else elementwise.log1p(g, x)
    return g.elementwise(elementwise.ONNX_NAMES[function], x)


@converts("TypedBinary")
def binary(g: Translator, x0: Tensor, x1: Tensor, dtype: str, function: str) -> Tensor:
    operands = cast(g, x0, dtype), cast(g, x1, dtype)
    if function.startswith("Shift"):
        return g.elementwise("BitShift", *operands, direction=function.removeprefix("Shift").upper())
    if dtype == "bool" and function in _ON_BOOLEANS:
        return g.elementwise(_ON_BOOLEANS[function], *operands)
    return g.elementwise(_BINARY[function], *operands)


@converts("TypedReduce")
def reduce(g: Translator, x: Tensor, dtype: str, function: str, running: bool) -> Tensor:
    x = cast(g, x, dtype)
    if not running:
        numbers = g.cast(x, np.int32) if dtype == "bool" else x
        return g.cast(g.reduce(f"Reduce{_COMBINATIONS[function][0]}", numbers, [1]), dtype)
    if function not in ("Add2", "Mul2"):
        raise Unsupported(f"ONNX has no running {function}")
    return g.node("CumSum" if function == "Add2" else "CumProd", x, axis=1, shaped=x.shape)


@converts("TypedMatMul")
def matmul(g: Translator, a: Tensor, b: Tensor, dtype: str) -> Tensor:
    return g.node("MatMul", cast(g, a, dtype), cast(g, b, dtype), shaped=(*a.shape[:2], b.shape[2]))


@converts("TypedArgSort")
def arg_sort(g: Translator, x: Tensor, dtype: str, descending: bool) -> Tensor:
    return reduction.arg_sort(g, cast(g, x, dtype), x.shape[-1], descending)


@converts("TypedScatter")
def scatter(
    g: Translator, base: Tensor, positions: Tensor, updates: Tensor, dtype: str, function: str
) -> Tensor:
    rows = g.reshape(positions, (math.prod(positions.shape), 1))
    combination = None if function == "Assign" else _COMBINATIONS[function][1]
    return g.node(
        "ScatterND",
        cast(g, base, dtype),
        rows,
        cast(g, updates, dtype),
        reduction=combination,
        shaped=base.shape,
    )
