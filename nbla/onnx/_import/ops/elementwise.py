"""Arithmetic, comparisons, logic and conversions."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

import nbla.functions as F
from nbla.onnx._import import dtypes
from nbla.onnx._import.arithmetic import (
    absolute,
    cast,
    combine,
    equal,
    maximum,
    minimum,
    negate,
    unary,
    where,
)
from nbla.onnx._import.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, INT64, NARROW_FLOATS
from nbla.onnx._import.registry import ElementType, converter
from nbla.onnx._import.tensor import Constant, Operand, Tensor, call

_SAME_NAME = "Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Sin Sinh Sqrt Tan Tanh"
_UNARY = {name: name for name in _SAME_NAME.split()} | {
    "Acos": "ACos",
    "Acosh": "ACosh",
    "Asin": "ASin",
    "Asinh": "ASinh",
    "Atan": "ATan",
    "Atanh": "ATanh",
    "Round": "Rint",
}
_BINARY = {
    "Add": "Add2",
    "BitwiseAnd": "BitAnd",
    "BitwiseOr": "BitOr",
    "BitwiseXor": "BitXor",
    "Div": "Div2",
    "Equal": "Equal",
    "Less": "Less",
    "LessOrEqual": "LessEqual",
    "Mul": "Mul2",
    "Sub": "Sub2",
}


def _fold_inputs(function: str, *inputs: Tensor) -> Tensor:
    return functools.reduce(functools.partial(combine, function), inputs)


def _logic(function: str, a: Tensor, b: Tensor) -> Tensor:
    return Tensor(BOOL, call(function, (a.variable, b.variable)))


for _op, _function in _UNARY.items():
    converter(_op)(functools.partial(unary, _function))
for _op, _function in _BINARY.items():
    converter(_op, since=7)(functools.partial(combine, _function))
for _op, _function in {"Max": "Maximum2", "Min": "Minimum2", "Sum": "Add2"}.items():
    converter(_op)(functools.partial(_fold_inputs, _function))
for _op in ("And", "Or", "Xor"):
    converter(_op, since=7)(functools.partial(_logic, f"Logical{_op}"))
converter("Abs")(absolute)
converter("Not")(negate)
converter("Where")(where)


@converter("Greater", since=7)
def greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@converter("GreaterOrEqual")
def greater_or_equal(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@converter("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return _fold_inputs("Add2", *inputs) / len(inputs)


@converter("Neg")
def neg(x: Tensor) -> Tensor:
    return -x


@converter("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@converter("Sign")
def sign(x: Tensor) -> Tensor:
    return where(x > 0, Constant(1, x.dtype), x if x.dtype.kind == "u" else where(x < 0, -1, x))


@converter("Pow", since=7)
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in NARROW_FLOATS and y.dtype != FLOAT64:
        return combine("Pow2", x, cast(y, FLOAT32))
    common = FLOAT64 if x.is_float or y.is_float else INT64
    return cast(combine("Pow2", cast(x, common), cast(y, common)), x.dtype)


@converter("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    if a.dtype in NARROW_FLOATS:
        operands = [x.variable * 1 for x in (a, b)]  # mod2 works in the dtype that its inputs are stored in.
    else:
        operands = [call("TypedCast", (x.exact,), a.dtype.name) for x in (a, b)]
    rest = Tensor.typed(a.dtype, F.mod2(*operands, fmod=bool(fmod)))  # type: ignore[misc]
    if fmod or not a.is_float:
        return rest
    # For floats mod2 gives the sign of a. The result has that of b, even where it is zero.
    moved = where(equal(rest < 0, b < 0), rest, rest + b)
    return where(equal(rest, 0), where(b < 0, Constant(-0.0, a.dtype), 0.0), moved)


@converter("BitShift")
def bit_shift(x: Tensor, shift: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return combine(f"Shift{direction.title()}", x, shift)


@converter("BitwiseNot")
def bitwise_not(x: Tensor) -> Tensor:
    return combine("BitXor", x, Constant(-1, x.dtype))


@converter("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return Tensor(BOOL, F.isnan(x.variable))


@converter("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    if detect_negative and detect_positive:
        return equal(absolute(x), np.inf)
    return equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@converter("Clip")
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    bounds = [bound.number if isinstance(bound, Tensor) else bound for bound in (min, max)]
    if bounds == [0, 6] and x.dtype in NARROW_FLOATS:
        return Tensor(x.dtype, F.relu6(x.variable))
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


# `saturate` and `round_mode` apply to 8-bit floats alone.
@converter("Cast", since=6)
def cast_to(x: Tensor, *, to: ElementType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, dtypes.from_code(to))


@converter("CastLike")
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, target.dtype)


def _reinterpret(x: Tensor, dtype: Any) -> Tensor:
    dtype = np.dtype(dtype)
    return Tensor.typed(dtype, call("TypedReinterpret", (x.exact,), x.dtype.name, dtype.name))


@converter("BitCast")
def bit_cast(x: Tensor, *, to: ElementType) -> Tensor:
    dtype, uint16, uint32 = dtypes.from_code(to), np.dtype(np.uint16), np.dtype(np.uint32)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} have different sizes")
    if x.dtype == BFLOAT16:  # It is the upper half of a float32.
        x = cast(combine("ShiftRight", _reinterpret(cast(x, FLOAT32), uint32), 16), uint16)
    if dtype == BFLOAT16:
        bits = combine("ShiftLeft", cast(_reinterpret(x, uint16), uint32), 16)
        return Tensor(dtype, _reinterpret(bits, FLOAT32).variable)
    return cast(x, BOOL) if dtype == BOOL else _reinterpret(x, dtype)
