"""Polynomials in the free sizes as ONNX's arithmetic on vectors of one element, in int64 or float64."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from nbla.graph.polynomials import (
    LARGEST_SIZE,
    UNNAMED,
    Atom,
    Bounds,
    Polynomial,
    always_less,
    atoms_in,
    is_whole,
    never_less,
    unknown,
)
from nbla.graph.sizes import Operation
from nbla.onnx._export.tensor import Arithmetic, Tensor

_ONNX_NAMES = {
    Operation.ADD: "Add",
    Operation.SUBTRACT: "Sub",
    Operation.MULTIPLY: "Mul",
    Operation.DIVIDE: "Div",
    Operation.POWER: "Pow",
    Operation.EQUAL: "Equal",
    Operation.LESS: "Less",
}


class SizeTensors:
    def __init__(self, builder: Arithmetic) -> None:
        self._g = builder
        self._tensors: dict[Atom | Polynomial, Tensor] = {}
        self._shapes: dict[Tensor, Tensor] = {}

    @property
    def has_unknowns(self) -> bool:
        return bool(self._tensors)

    def measure(self, x: Tensor, axis: int, name: str, value: int, bounds: Bounds = (0, LARGEST_SIZE)) -> Any:
        """A new unknown, which the model reads off an axis when it runs."""
        g, size = self._g, unknown(name, value, bounds)
        if x not in self._shapes:
            self._shapes[x] = g.node("Shape", x)
        place = g.constant([axis], np.int64)
        self._tensors[next(atoms_in(size))] = g.node("Gather", self._shapes[x], place, shaped=[1])
        return size

    def element(self, line: Tensor, index: int, value: float) -> Any:
        """A new unknown, which is an element of a vector of int64 or float64."""
        g, largest = self._g, 2**63 if is_whole(value) else math.inf
        number = unknown(UNNAMED, value, (-largest, largest))
        picked = g.node("Gather", line, g.constant([index], np.int64), shaped=[1])
        self._tensors[next(atoms_in(number))] = g.cast(picked, np.int64 if is_whole(value) else np.float64)
        return number

    def of(self, number: Any) -> Tensor:
        if not isinstance(number, Polynomial):
            return self._g.constant([number], np.int64 if is_whole(number) else np.float64)
        missing, pending = set(), list(atoms_in(number))
        while pending:
            if (atom := pending.pop()) not in self._tensors and atom not in missing:
                missing.add(atom)
                pending += (inner for operand in atom.operands for inner in atoms_in(operand))
        for atom in sorted(missing, key=lambda atom: atom.serial):
            dtype = np.int64 if is_whole(atom.example) else np.float64
            self._tensors[atom] = self._g.cast(self._result(atom.operation, *atom.operands), dtype)
        if number not in self._tensors:
            self._tensors[number] = self._sum(number)
        return self._tensors[number]

    def _sum(self, number: Polynomial) -> Tensor:
        total = None
        for atoms, factor in sorted(number.terms.items(), key=lambda term: term[1] < 0):
            is_subtracted = factor < 0 and total is not None
            factors, scale = [self._tensors[atom] for atom in atoms], -factor if is_subtracted else factor
            product = functools.reduce(operator.mul, factors + [self.of(scale)] * (scale != 1 or not atoms))
            total = product if total is None else total - product if is_subtracted else total + product
        assert total is not None
        return total

    def _result(self, operation: Operation, first: Any, second: Any) -> Tensor:
        g = self._g
        is_exact = (
            is_whole(first) and is_whole(second) and operation not in (Operation.DIVIDE, Operation.POWER)
        )
        a, b = (g.cast(self.of(n), np.int64 if is_exact else np.float64) for n in (first, second))
        if operation in _ONNX_NAMES:
            return g.elementwise(_ONNX_NAMES[operation], a, b)
        if operation == Operation.FLOOR:
            return g.elementwise("Floor", a)
        if operation in (Operation.MINIMUM, Operation.MAXIMUM):
            if g.opset >= 12:
                return g.elementwise("Min" if operation == Operation.MINIMUM else "Max", a, b)
            return g.elementwise("Where", a < b if operation == Operation.MINIMUM else a > b, a, b)
        if isinstance(second, Polynomial) and is_exact:
            # A runtime may crash on a zero, which can come from sizes that are another variant's.
            b = b + g.cast(b.equals(0), np.int64)
        if (
            is_exact
            and operation == Operation.FLOOR_DIVIDE
            and never_less(first, 0)
            and always_less(-1, second)
        ):
            return a / b
        rest = g.elementwise("Mod", a, b, fmod=int(not is_exact))
        if not is_exact:  # The remainder is to have the sign of the divisor.
            rest = g.elementwise("Where", rest * b < 0, rest + b, rest)
        if operation == Operation.REMAINDER:
            return rest
        return (a - rest) / b if is_exact else g.elementwise("Round", (a - rest) / b)
