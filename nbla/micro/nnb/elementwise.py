"""The vocabulary of src/cpp/formulas in the runtime's functions. Every other formula is written in these."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbla.micro.nnb.builder import NnbBuilder
from nbla.micro.nnb.network import NnbVariable

_NATIVE = {
    *("Sigmoid", "Swish", "Tanh", "ReLU", "LeakyReLU", "ELU", "SELU", "Sign", "Abs", "Exp", "Log", "Round"),
    *("Add2", "Sub2", "Mul2", "Div2", "Pow2", "Minimum2", "Maximum2"),
    *(f"{name}Scalar" for name in ("Add", "Mul", "Pow", "RSub", "RDiv", "RPow", "Minimum", "Maximum")),
}

# erf(x) = 1 - t P(t) exp(-x^2) with t = 1 / (1 + p x), within 1.5e-7: Abramowitz and Stegun, 7.1.26.
_ERF_P = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _same(a: NnbVariable, b: NnbVariable) -> bool:
    return a is b or (a.values is not None and b.values is not None and np.array_equal(a.values, b.values))


class ElementwiseWriter:
    """A truth value is 0 or 1."""

    def __init__(self, builder: NnbBuilder) -> None:
        self.builder, self.apply = builder, builder.elementwise
        self._compared: dict[NnbVariable, tuple[NnbVariable, NnbVariable]] = {}  # true if the first is larger

    def write(
        self, op: str, inputs: Sequence[NnbVariable], arguments: Mapping[str, Any]
    ) -> NnbVariable | None:
        """None if the op is not in the vocabulary."""
        if op in _NATIVE:
            return self.apply(op, *inputs, **{name: x for name, x in arguments.items() if name != "inplace"})
        if op.endswith("Scalar") and inputs:
            op, inputs = op.removesuffix("Scalar"), [*inputs, self.builder.constant(arguments["val"])]
        if op == "Select":
            return self._select(*inputs)
        if len(inputs) == 2:
            return self._binary(op, *inputs)
        return self._unary(op, *inputs) if len(inputs) == 1 else None

    def _not(self, truth: NnbVariable) -> NnbVariable:
        return self.apply("RSubScalar", truth, val=1)

    def _is_nonzero(self, x: NnbVariable) -> NnbVariable:
        return self.apply("Abs", self.apply("Sign", x, alpha=0))

    def _greater(self, a: NnbVariable, b: NnbVariable) -> NnbVariable:
        truth = self.apply("ReLU", self.apply("Sign", self.apply("Sub2", a, b), alpha=0))
        self._compared[truth] = a, b
        return truth

    def _differ(self, a: NnbVariable, b: NnbVariable) -> NnbVariable:
        return self._is_nonzero(self.apply("Sub2", a, b))

    def _select(self, condition: NnbVariable, a: NnbVariable, b: NnbVariable) -> NnbVariable:
        """max(min(a, g), min(b, -g)) with g = +-inf. Products with 0 would let an unchosen inf or NaN in."""
        if compared := self._compared.get(condition):  # as in a clamp
            if all(map(_same, compared, (a, b))):
                return self.apply("Maximum2", a, b)
            if all(map(_same, compared, (b, a))):
                return self.apply("Minimum2", a, b)
        sign = self.apply("Sign", self.apply("Abs", condition), alpha=-1)
        a = self.apply("Minimum2", a, self.apply("MulScalar", sign, val=math.inf))
        b = self.apply("Minimum2", b, self.apply("MulScalar", sign, val=-math.inf))
        return self.apply("Maximum2", a, b)

    def _erf(self, x: NnbVariable) -> NnbVariable:
        apply = self.apply
        t = apply(
            "RDivScalar", apply("AddScalar", apply("MulScalar", apply("Abs", x), val=_ERF_P), val=1), val=1
        )
        series = apply("MulScalar", t, val=_ERF_COEFFICIENTS[0])
        for coefficient in _ERF_COEFFICIENTS[1:]:
            series = apply("Mul2", apply("AddScalar", series, val=coefficient), t)
        bell = apply("Exp", apply("MulScalar", apply("Mul2", x, x), val=-1))
        return apply("Mul2", self._not(apply("Mul2", series, bell)), apply("Sign", x, alpha=0))

    def _unary(self, op: str, x: NnbVariable) -> NnbVariable | None:
        apply = self.apply
        match op:
            case "ReLU6":
                return apply("MinimumScalar", apply("ReLU", x), val=6)
            case "Sqrt":
                return apply("PowScalar", x, val=0.5)
            case "Expm1":
                return apply("AddScalar", apply("Exp", x), val=-1)
            case "Log1p":
                return apply("Log", apply("AddScalar", x, val=1))
            case "Erf":
                return self._erf(x)
            case "LogicalNot":
                return self._not(self._is_nonzero(x))
            case "Floor":
                return apply("Sub2", nearest := apply("Round", x), self._greater(nearest, x))
            case "Ceil":
                return apply("Add2", nearest := apply("Round", x), self._greater(x, nearest))
            case "Rint":
                nearest = apply("Round", x)
                even = apply("MulScalar", apply("Round", apply("MulScalar", x, val=0.5)), val=2)
                from_tie = apply("AddScalar", apply("Abs", apply("Sub2", nearest, x)), val=-0.5)
                return self._select(from_tie, nearest, even)
        return None

    def _binary(self, op: str, a: NnbVariable, b: NnbVariable) -> NnbVariable | None:
        match op:
            case "Greater":
                return self._greater(a, b)
            case "Less":
                return self._greater(b, a)
            case "GreaterEqual":
                return self._not(self._greater(b, a))
            case "LessEqual":
                return self._not(self._greater(a, b))
            case "NotEqual":
                return self._differ(a, b)
            case "Equal":
                return self._not(self._differ(a, b))
            case "LogicalAnd":
                return self.apply("Mul2", self._is_nonzero(a), self._is_nonzero(b))
            case "LogicalOr":
                return self.apply("Maximum2", self._is_nonzero(a), self._is_nonzero(b))
            case "LogicalXor":
                return self._differ(self._is_nonzero(a), self._is_nonzero(b))
            case "CopySign":
                return self.apply("Mul2", self.apply("Abs", a), self.apply("Sign", b, alpha=1))
        return None
