"""Activations. Those that are not here have function bodies of elementwise ops, which fuse as they are."""

from __future__ import annotations

import math
from typing import Any, Literal

import nbla.functions as F
from nbla.onnx._import.arithmetic import absolute, cast, equal, maximum, minimum, reduce, unary, where
from nbla.onnx._import.dtypes import NARROW_FLOATS
from nbla.onnx._import.movement import along, reshape
from nbla.onnx._import.ops.reduction import position_of_extreme
from nbla.onnx._import.program import Node
from nbla.onnx._import.registry import converter
from nbla.onnx._import.tensor import Tensor, call, count_up


@converter("Relu")
def relu(x: Tensor) -> Any:
    return F.relu(x.variable) if x.dtype in NARROW_FLOATS else maximum(x, 0)


@converter("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Any:
    return F.leaky_relu(x.variable, alpha) if x.dtype in NARROW_FLOATS else where(x < 0, x * alpha, x)


@converter("PRelu", since=7)
def prelu(x: Tensor, slope: Tensor) -> Any:
    if x.dtype not in NARROW_FLOATS:
        return where(x < 0, x * slope, x)
    return call(
        "SlopedReLU", (x.variable, reshape(slope, (1,) * (x.ndim - slope.ndim) + slope.shape).variable)
    )


@converter("Elu")
def elu(x: Tensor, *, alpha: float) -> Any:
    return F.elu(x.variable, alpha) if x.dtype in NARROW_FLOATS else selu(x, alpha=alpha, gamma=1)


@converter("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Any:
    if x.dtype in NARROW_FLOATS:
        return F.selu(x.variable, gamma, alpha)
    return where(x < 0, unary("Expm1", minimum(x, 0)) * alpha, x) * gamma


@converter("Sigmoid")
def sigmoid(x: Tensor) -> Any:
    return F.sigmoid(x.variable) if x.dtype in NARROW_FLOATS else 1 / (unary("Exp", -x) + 1)


@converter("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return minimum(maximum(x * alpha + beta, 0), 1)


@converter("Softplus")
def softplus(x: Tensor) -> Any:
    if x.dtype in NARROW_FLOATS:
        return F.softplus(x.variable)
    return maximum(x, 0) + unary("Log1p", unary("Exp", -absolute(x)))


@converter("Mish", float32=True)
def mish(x: Tensor) -> Any:
    return F.mish(x.variable)


@converter("Swish", float32=True)
def swish(x: Tensor, *, alpha: float) -> Any:
    return F.swish(x.variable) if alpha == 1 else NotImplemented


@converter("Gelu", float32=True)
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Any:
    if approximate == "tanh":
        return F.gelu(x.variable)
    return x * (unary("Erf", x * math.sqrt(0.5)) + 1) * 0.5


def along_one_axis(op: str, x: Tensor, axis: int) -> Tensor:
    if x.is_empty:
        return x
    if op == "Hardmax":
        first = position_of_extreme(x, axis, largest=True)
        return cast(equal(first, along(count_up(x.shape[axis]), axis, x.ndim)), x.dtype)
    if x.dtype in NARROW_FLOATS:
        return Tensor(x.dtype, call(op, (x.variable,), axis))
    shifted = x - reduce("Maximum2", x, [axis])
    powers = unary("Exp", shifted)
    if op == "Softmax":
        return powers / reduce("Add2", powers, [axis])
    # The total less one, without a 1 among the terms to round the small ones away.
    is_peak = equal(shifted, 0)
    ties = reduce("Add2", cast(is_peak, x.dtype), [axis]) - 1
    return shifted - unary("Log1p", reduce("Add2", where(is_peak, powers - 1, powers), [axis]) + ties)


@converter("Softmax", "LogSoftmax", "Hardmax")
def softmax(x: Tensor, *, axis: int, node: Node) -> Tensor:
    axis = x.axis(axis)
    if node.opset >= 13 or axis == x.ndim - 1:
        return along_one_axis(node.op, x, axis)
    # Older opsets take all the axes from that one on together.
    rows = reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return reshape(along_one_axis(node.op, rows, axis), x.shape)
