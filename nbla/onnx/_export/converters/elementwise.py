"""Elementwise ops that ONNX has, and those that the core's other formulas are written in."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbla.graph.polynomials import Polynomial
from nbla.graph.sizes import Operation
from nbla.onnx._export.tensor import Tensor
from nbla.onnx._export.translator import Translator, converts

ONNX_NAMES = {
    **{name: name for name in ("Abs", "Ceil", "Floor", "Sqrt", "Exp", "Log", "Erf", "Sigmoid", "Tanh")},
    **{name: name for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{name: name.capitalize() for name in ("ASin", "ACos", "ATan", "ASinh", "ACosh", "ATanh")},
    **{f"{name}2": name for name in ("Add", "Sub", "Mul", "Div", "Pow")},
    "BcAdd2": "Add",
    "Minimum2": "Min",
    "Maximum2": "Max",
    "Rint": "Round",
    "ReLU": "Relu",
    "SoftSign": "Softsign",
    "HardSigmoid": "HardSigmoid",
}
_WITH_NUMBER = {"Add": "Add", "Pow": "Pow", "Minimum": "Min", "Maximum": "Max"}
_COMPARISONS: dict[str, Callable[[Any, Any], Tensor]] = {
    "Equal": Tensor.equals,
    "NotEqual": lambda a, b: ~a.equals(b),
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
}


def _plain(g: Translator, op_type: str, *operands: Tensor | float) -> Tensor:
    if op_type in ("Min", "Max"):
        g.require(8, f"broadcasting in {op_type}")
    return g.elementwise(op_type, *operands)


@converts("MulScalar")
def mul_scalar(g: Translator, x: Tensor, val: Any) -> Tensor:
    """``x / n`` is stored as a product. It divides where the core does; see formulas/arithmetic.hpp."""
    if isinstance(val, Polynomial):
        if val.atom and val.atom.operation == Operation.DIVIDE and val.atom.operands[0] == 1:
            return g.elementwise("Div", x, val.atom.operands[1])
        return g.elementwise("Mul", x, val)  # type: ignore[arg-type]
    n = round(1 / val) if 2**-24 <= abs(val) <= 1 else 0
    if n and 1 / n == val and abs(n * float(np.float32(val)) - 1) > 2**-25:
        return g.elementwise("Div", x, n)
    return g.elementwise("Mul", x, val)


def _register_families() -> None:
    def register(kind: str, convert: Callable[..., Tensor]) -> None:
        converts(kind)(convert)

    for kind, op in ONNX_NAMES.items():
        register(kind, lambda g, *inputs, op=op: _plain(g, op, *inputs))
    for kind, op in _WITH_NUMBER.items():
        register(f"{kind}Scalar", lambda g, x, val, op=op: _plain(g, op, x, val))
    for op in ("Sub", "Div", "Pow"):
        register(f"R{op}Scalar", lambda g, x, val, op=op: g.elementwise(op, val, x))
    for kind, compare in _COMPARISONS.items():
        register(kind, lambda g, a, b, compare=compare: g.number(compare(a, b)))
        register(f"{kind}Scalar", lambda g, x, val, compare=compare: g.number(compare(x, val)))
    for op in ("And", "Or", "Xor"):
        register(f"Logical{op}", lambda g, a, b, op=op: g.number(g.elementwise(op, g.truth(a), g.truth(b))))
        register(f"Logical{op}Scalar", lambda g, x, val, op=op: g.number(g.elementwise(op, g.truth(x), val)))
    for op in ("IsNaN", "IsInf"):
        register(op, lambda g, x, op=op: g.number(g.elementwise(op, x)))


_register_families()


@converts("LogicalNot")
def logical_not(g: Translator, x: Tensor) -> Tensor:
    return g.number(~g.truth(x))


@converts("Select")
def select(g: Translator, condition: Tensor, x_true: Tensor, x_false: Tensor) -> Tensor:
    return g.where(g.truth(condition), x_true, x_false)


@converts("Where")
def where(g: Translator, condition: Tensor, x_true: Tensor, x_false: Tensor) -> Tensor:
    condition = g.unsqueeze(g.truth(condition), *range(condition.ndim, x_true.ndim))
    return g.where(condition, g.cast(x_true, g.result_dtype), g.cast(x_false, g.result_dtype))


@converts("AddN")
def add_n(g: Translator, *terms: Tensor | None) -> Tensor:
    return g.elementwise("Sum", *filter(None, terms))


@converts("ReLU6")
def relu6(g: Translator, x: Tensor) -> Tensor:
    return g.clip(x, 0, 6)


@converts("HardTanh")
def hard_tanh(g: Translator, x: Tensor) -> Tensor:
    return g.clip(x, -1, 1)


@converts("LeakyReLU")
def leaky_relu(g: Translator, x: Tensor, alpha: float) -> Tensor:
    return g.elementwise("LeakyRelu", x, alpha=alpha)


@converts("SlopedReLU")
def sloped_relu(g: Translator, x: Tensor, slope: Tensor) -> Tensor:
    return g.elementwise("PRelu", x, slope)


@converts("ELU")
def elu(g: Translator, x: Tensor, alpha: float) -> Tensor:
    return g.elementwise("Elu", x, alpha=alpha)


@converts("SELU")
def selu(g: Translator, x: Tensor, scale: float, alpha: float) -> Tensor:
    return g.elementwise("Selu", x, alpha=alpha, gamma=scale)


# The next four have the forms that runtimes look for, to fuse them.
@converts("Swish")
def swish(g: Translator, x: Tensor) -> Tensor:
    return x * g.elementwise("Sigmoid", x)


@converts("GELU")
def gelu(g: Translator, x: Tensor) -> Tensor:
    if g.opset >= 20:
        return g.elementwise("Gelu", x, approximate="tanh")
    inner = (x + g.elementwise("Pow", x, 3) * 0.044715) * math.sqrt(2 / math.pi)
    return (x * 0.5) * (g.elementwise("Tanh", inner) + 1)


@converts("Mish")
def mish(g: Translator, x: Tensor) -> Tensor:
    if g.opset >= 18:
        return g.elementwise("Mish", x)
    return x * g.elementwise("Tanh", g.elementwise("Softplus", x))


@converts("SoftPlus")
def softplus(g: Translator, x: Tensor, beta: float) -> Tensor:
    return g.elementwise("Softplus", x) if beta == 1 else g.elementwise("Softplus", x * beta) / beta


@converts("Expm1")
def expm1(g: Translator, x: Tensor) -> Tensor:
    """Near zero, exp(x) - 1 cancels and this does not."""
    exp = g.elementwise("Exp", x)
    return g.where(abs(x) < 1, g.elementwise("Tanh", x / 2) * (exp + 1), exp - 1)


@converts("Log1p")
def log1p(g: Translator, x: Tensor) -> Tensor:
    """The last term makes up for what rounding 1 + x loses."""
    total = x + 1
    return g.elementwise("Log", total) + g.where(abs(x) < 1, (x - (total - 1)) / total, 0)


def _has_minus(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@converts("CopySign")
def copy_sign(g: Translator, size: Tensor, sign: Tensor) -> Tensor:
    return abs(size) * g.where(_has_minus(sign), -1, 1)


@converts("ATan2")
def atan2(g: Translator, y: Tensor, x: Tensor) -> Tensor:
    rise, run = abs(y), abs(x)
    slope = g.where(rise.equals(run), g.number(rise > 0), rise / run)  # Two zeros, or two infinities.
    angle = g.elementwise("Atan", slope)
    return copy_sign(g, g.where(_has_minus(x), math.pi - angle, angle), y)


@converts("Remainder")
def remainder(g: Translator, x0: Tensor, x1: Tensor, fmod: bool) -> Tensor:
    return g.elementwise("Mod", x0, x1, fmod=int(fmod or x0.dtype.kind == "f"))


@converts("ShiftBits")
def shift_bits(g: Translator, x: Tensor, shift: Tensor, left: bool, given_dtype: int) -> Tensor:
    """``given_dtype`` serves only the core's check of its input."""
    return g.elementwise("BitShift", x, shift, direction="LEFT" if left else "RIGHT")


def _quantization(g: Translator, x: Tensor, scale: Tensor, zero: Tensor, dtype: np.dtype[Any]) -> Any:
    """The inputs and the axis for ONNX's own ops, which take one constant scale or a line of them."""
    if scale.value is None or zero.value is None or dtype not in (np.int8, np.uint8):
        return None
    scales, zeros = np.broadcast_arrays(scale.value, zero.value)
    axes = [axis - scales.ndim + x.ndim for axis, size in enumerate(scales.shape) if size > 1]
    if len(axes) > 1 or not np.array_equal(zeros, zeros.astype(dtype)):
        return None
    shape = (scales.size,) if axes else ()
    constants = (
        g.constant(scales.reshape(shape), name=scale.name),
        g.constant(zeros.reshape(shape), dtype, zero.name),
    )
    return constants, axes[0] if axes else None


@converts("QuantizeLinear", folds=False)
def quantize_linear(
    g: Translator, x: Tensor, scale: Tensor, zero: Tensor, round_mode: str, narrow_range: bool, dtype: int
) -> Tensor | None:
    if round_mode != "HALF_TO_EVEN" or narrow_range or dtype > 2:
        return None
    integer = np.dtype(np.int8 if dtype == 1 else np.uint8)
    if not (native := _quantization(g, x, scale, zero, integer)):
        return None
    return g.number(g.node("QuantizeLinear", x, *native[0], axis=native[1], shaped=x.shape, typed=integer))


@converts("DequantizeLinear")
def dequantize_linear(g: Translator, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor | None:
    whole = x.made_by("Cast")
    if not whole or not (native := _quantization(g, x, scale, zero, whole.dtype)):
        return None
    return g.node("DequantizeLinear", whole, *native[0], axis=native[1], shaped=x.shape)
