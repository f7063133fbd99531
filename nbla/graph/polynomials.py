"""The expressions of a capture as polynomials in its one free size N, for proofs that hold at every N."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from typing import TypeAlias

from nbla.graph.sizes import Operation, combine

Polynomial: TypeAlias = dict[int, float]
"""The factors by power of N, without zeros."""

LARGEST_N = 2**31 - 1
"""Comparisons hold for N from 2 to this. A batch of one often differs, so it is a case of its own."""


def monomial(factor: float, power: int = 0) -> Polynomial:
    return {power: factor} if factor else {}


def is_constant(p: Polynomial | None) -> bool:
    return p is not None and not any(p)


def _sum(terms: Iterable[tuple[int, float]]) -> Polynomial:
    total: Polynomial = {}
    for power, factor in terms:
        total[power] = total.get(power, 0) + factor
    return {power: factor for power, factor in total.items() if factor}


def _difference(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum([*a.items(), *((power, -factor) for power, factor in b.items())])


def _least(p: Polynomial) -> float:
    """A lower bound."""
    return sum(factor * (2 if factor > 0 else LARGEST_N) ** power for power, factor in p.items())


def never_less(a: Polynomial, b: Polynomial) -> bool:
    return _least(_difference(a, b)) >= 0


def _always_less(a: Polynomial, b: Polynomial) -> bool:
    return _least(_difference(b, a)) > 0


def _divided(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial] | None:
    """The quotient and the remainder."""
    if never_less(a, {}) and _always_less(a, b):
        return {}, a
    if len(b) != 1:
        return None
    [(shift, divisor)] = b.items()
    if any(power < shift or factor % divisor for power, factor in a.items()):
        return None
    return {power - shift: factor // divisor for power, factor in a.items()}, {}


def _combined(operation: Operation, a: Polynomial, b: Polynomial) -> Polynomial | None:
    if is_constant(a) and is_constant(b):
        try:
            return monomial(combine(operation, a.get(0, 0), b.get(0, 0)))
        except ArithmeticError:
            return None
    match operation:
        case Operation.ADD:
            return _sum([*a.items(), *b.items()])
        case Operation.SUBTRACT:
            return _difference(a, b)
        case Operation.MULTIPLY:
            return _sum((i + j, x * y) for i, x in a.items() for j, y in b.items())
        case Operation.FLOOR_DIVIDE | Operation.REMAINDER if parts := _divided(a, b):
            return parts[operation == Operation.REMAINDER]
        case Operation.MINIMUM | Operation.MAXIMUM if never_less(a, b) or never_less(b, a):
            return a if never_less(a, b) == (operation == Operation.MAXIMUM) else b
        case Operation.LESS if never_less(a, b) or _always_less(a, b):
            return monomial(int(_always_less(a, b)))
        case Operation.EQUAL if a == b or _always_less(a, b) or _always_less(b, a):
            return monomial(int(a == b))
    return None


class Polynomials:
    """A polynomial for each term of a capture, or None where there is none for all N.

    Args:
        power: 1 for the case that N is 2 or more, and 0 for the case that it is 1.
        size_of_axis: Takes the number of a measured value, and an axis.
    """

    def __init__(
        self,
        terms: Iterable[tuple[Operation, int, int, int]],
        power: int,
        size_of_axis: Callable[[int, int], Polynomial],
    ) -> None:
        self.terms: list[Polynomial | None] = []
        self.open_guards: list[int] = []
        """Those that may fail for some N."""
        for operation, first, second, third in terms:
            value: Polynomial | None = None
            if operation == Operation.INTEGER:
                value = monomial(first)
            elif operation == Operation.REAL:
                value = monomial(*struct.unpack("d", struct.pack("q", first)))
            elif operation == Operation.FREE_SIZE:
                value = monomial(1, power)
            elif operation == Operation.AXIS:
                value = size_of_axis(first, third)
            elif operation == Operation.GUARD:
                self.open_guards += [] if self.terms[first] == monomial(1) else [second]
            elif (a := self.terms[first]) is not None and (b := self.terms[second]) is not None:
                value = _combined(operation, a, b)
            self.terms.append(value)
