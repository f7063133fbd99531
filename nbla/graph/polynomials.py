"""The terms of a model graph as polynomials in its free sizes, for conclusions that hold at every size.

A polynomial is a sum of products of atoms, with whole factors. An atom is an unknown size, or an operation
that is no sum or product, such as ``min(n, 512)``. Each atom has bounds, which settle most comparisons.
Arithmetic on floats is never rearranged, since that would round differently.

The functions here take plain numbers too, and give one wherever the result is constant.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
import operator
import struct
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from nbla.graph import sizes
from nbla.graph.sizes import Operation

LARGEST_SIZE = 2**31 - 1
"""What is concluded here holds for free sizes up to this."""
UNNAMED = "?"
"""In a polynomial's text, for a part that has no name or is too long to show."""

_LARGEST_INTEGER = 2**63  # A model refuses sizes at which an expression overflows.
_MOST_TERMS = 24  # A longer sum becomes an atom, so that products of sums stay small.
_MOST_FACTORS = 4  # Of a power that is written out as a product.
_LONGEST_TEXT = 100

Term: TypeAlias = tuple[int, int, int, int]
"""As in src/cpp/model/terms.hpp."""
Bounds: TypeAlias = tuple[Any, Any]
_Product: TypeAlias = "tuple[Atom, ...]"


class NotFixed(Exception):
    """A polynomial was used as a plain number, or in a comparison that its bounds leave open."""

    def __init__(self, number: Polynomial) -> None:
        super().__init__(str(number))
        self.number = number


class Atom:
    """Equal atoms are one object. Each has a higher ``serial`` than the atoms in its operands."""

    _serials = itertools.count()

    def __init__(
        self, text: str, value: float, bounds: Bounds, operation: Operation, operands: Sequence[Any] = ()
    ) -> None:
        self.text, self.example, self.bounds = text, value, bounds
        self.operation, self.operands = operation, operands
        self.serial = next(self._serials)
        self.unknowns: frozenset[Atom] = frozenset().union(*map(unknowns_in, operands)) or frozenset([self])


def _arithmetic(operation: Operation, swap: bool = False) -> Any:
    def method(self: Polynomial, other: Any) -> Any:
        if not isinstance(other, Polynomial | numbers.Real):
            return NotImplemented
        return combine(operation, other, self) if swap else combine(operation, self, other)

    return method


def _comparison(swap: bool, negate: bool) -> Any:
    def method(self: Polynomial, other: Any) -> Any:
        if not isinstance(other, Polynomial | numbers.Real):
            return NotImplemented
        is_less = one_if_less(other, self) if swap else one_if_less(self, other)
        return bool(is_less) != negate if not isinstance(is_less, Polynomial) else self.refuse()

    return method


class Polynomial:
    """A number that is not constant. ``==`` is true only of those that are equal at every size.

    The other comparisons, and any use as a plain number, raise `NotFixed` unless the bounds settle them.
    """

    __array_ufunc__ = None

    def __init__(self, terms: Mapping[_Product, int]) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: (not term[0], [a.serial for a in term[0]])))
        self._hash = hash(tuple(self.terms.items()))
        self.example: Any = sum(
            factor * math.prod(atom.example for atom in atoms) for atoms, factor in self.terms.items()
        )
        lows, highs = zip(*itertools.starmap(_bounds_of_product, self.terms.items()), strict=True)
        self.bounds: Bounds = sum(lows), sum(highs)

    @property
    def atom(self) -> Atom | None:
        """If it is just that."""
        [(atoms, factor), *others] = self.terms.items()
        return atoms[0] if len(atoms) == factor == 1 and not others else None

    __add__, __radd__ = (_arithmetic(Operation.ADD, swap) for swap in (False, True))
    __sub__, __rsub__ = (_arithmetic(Operation.SUBTRACT, swap) for swap in (False, True))
    __mul__, __rmul__ = (_arithmetic(Operation.MULTIPLY, swap) for swap in (False, True))
    __mod__, __rmod__ = (_arithmetic(Operation.REMAINDER, swap) for swap in (False, True))
    __pow__, __rpow__ = (_arithmetic(Operation.POWER, swap) for swap in (False, True))
    __truediv__, __rtruediv__ = (_arithmetic(Operation.DIVIDE, swap) for swap in (False, True))
    __floordiv__, __rfloordiv__ = (_arithmetic(Operation.FLOOR_DIVIDE, swap) for swap in (False, True))
    __lt__, __ge__ = (_comparison(False, negate) for negate in (False, True))
    __gt__, __le__ = (_comparison(True, negate) for negate in (False, True))

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if never_less(self, 0) else maximum(self, -self)

    def __floor__(self) -> Any:
        return combine(Operation.FLOOR, self, self)

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> bool:
        return True if self.bounds[0] > 0 or self.bounds[1] < 0 else self.refuse()

    def refuse(self) -> NoReturn:
        raise NotFixed(self)

    __index__ = __int__ = __float__ = refuse

    def __repr__(self) -> str:
        if self.atom:
            return self.atom.text
        text = ""
        for atoms, factor in self.terms.items():
            names = [atom.text if atom.text.isidentifier() else f"({atom.text})" for atom in atoms]
            shown = names if names and abs(factor) == 1 else [str(abs(factor)), *names]
            text += ("-" if factor < 0 else "+") + "*".join(shown)
        return text.removeprefix("+")


def unknown(name: str, value: float, bounds: Bounds = (0, LARGEST_SIZE)) -> Polynomial:
    """A new size, which is ``value`` in the example."""
    return Polynomial({(Atom(name, value, bounds, Operation.FREE_SIZE),): 1})


def example(number: Any) -> Any:
    return number.example if isinstance(number, Polynomial) else number


def bounds_of(number: Any) -> Bounds:
    return number.bounds if isinstance(number, Polynomial) else (number, number)


def atoms_in(number: Any) -> Iterator[Atom]:
    return itertools.chain.from_iterable(number.terms if isinstance(number, Polynomial) else ())


def unknowns_in(number: Any) -> frozenset[Atom]:
    return frozenset().union(*(atom.unknowns for atom in atoms_in(number)))


def is_whole(number: Any) -> bool:
    return isinstance(example(number), int)


def is_free(value: Any) -> bool:
    """Whether it is a polynomial, or a list with one."""
    return Polynomial in map(type, value) if isinstance(value, list | tuple) else type(value) is Polynomial


def minimum(first: Any, second: Any) -> Any:
    return combine(Operation.MINIMUM, first, second)


def maximum(first: Any, second: Any) -> Any:
    return combine(Operation.MAXIMUM, first, second)


def one_if_less(first: Any, second: Any) -> Any:
    return combine(Operation.LESS, first, second)


def one_if_equal(first: Any, second: Any) -> Any:
    return combine(Operation.EQUAL, first, second)


def choose(condition: Any, if_one: Any, if_zero: Any) -> Any:
    """One of two whole numbers."""
    return if_zero + condition * (if_one - if_zero)


def truncated(number: Any) -> Any:
    """Rounded towards zero."""
    return choose(one_if_less(number, 0), math.ceil(number), math.floor(number))


def never_less(first: Any, second: Any) -> bool:
    return bool(_bounds_of_difference(first, second)[0] >= 0)


def always_less(first: Any, second: Any) -> bool:
    return bool(_bounds_of_difference(first, second)[1] < 0)


# Bounds.


def _times(a: float, b: float) -> float:
    return a * b if a and b else 0  # One may be infinite.


def _corners(function: Callable[[Any, Any], Any], first: Bounds, second: Bounds) -> Bounds:
    """For a function that is monotonic in each operand."""
    values = [function(a, b) for a in first for b in second]
    return (-math.inf, math.inf) if any(value != value for value in values) else (min(values), max(values))


def _bounds_of_product(atoms: _Product, factor: int) -> Bounds:
    bounds = factor, factor
    for atom in atoms:
        bounds = _corners(_times, bounds, atom.bounds)
    return bounds


def _bounds_of_difference(a: Any, b: Any) -> Bounds:
    if is_whole(a) and is_whole(b):
        return bounds_of(_sum([*_terms(a), *((atoms, -factor) for atoms, factor in _terms(b))], math.inf))
    return (0, 0) if a == b else _corners(operator.sub, bounds_of(a), bounds_of(b))


_MONOTONIC: dict[Operation, Callable[[Any, Any], Any]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: _times,
    Operation.MINIMUM: min,
    Operation.MAXIMUM: max,
    Operation.FLOOR: lambda a, _: math.floor(a) if math.isfinite(a) else a,
}


def _bounds_of_result(operation: Operation, a: Any, b: Any) -> Bounds:
    first, second = bounds_of(a), bounds_of(b)
    if operation in (Operation.EQUAL, Operation.LESS):
        return 0, 1
    if operation in _MONOTONIC:
        return _corners(_MONOTONIC[operation], first, second)
    if is_whole(b) and second[0] >= 0 and operation != Operation.POWER:
        second = max(second[0], 1), second[1]  # A model refuses sizes at which it would divide by zero.
    if operation == Operation.FLOOR_DIVIDE and is_whole(a) and is_whole(b) and second[0] > 0:
        return _corners(operator.floordiv, first, second)
    if operation == Operation.REMAINDER and second[0] > 0:
        return 0, second[1] - (is_whole(a) and is_whole(b))
    return 0 if first[0] >= 0 and second[0] >= 0 else -math.inf, math.inf


# Arithmetic.

_ATOMS: weakref.WeakValueDictionary[object, Atom] = weakref.WeakValueDictionary()


def _as_atom(operation: Operation, a: Any, b: Any) -> Polynomial:
    key = operation, a, type(a), b, type(b)
    if (atom := _ATOMS.get(key)) is None:
        value, (low, high) = (
            sizes.combine(operation, example(a), example(b)),
            _bounds_of_result(operation, a, b),
        )
        keeps_whole = operation != Operation.DIVIDE and (operation != Operation.POWER or never_less(b, 0))
        makes_whole = operation in (Operation.EQUAL, Operation.LESS, Operation.FLOOR)
        if makes_whole or (keeps_whole and is_whole(a) and is_whole(b)):
            low, high = max(low, -_LARGEST_INTEGER), min(high, _LARGEST_INTEGER)
        else:
            value = float(value)
        shown = (f"({n})" if isinstance(n, Polynomial) and not n.atom else str(n) for n in (a, b))
        text = sizes.pattern_of(operation).format(*shown).replace(" ", "")
        text = text if len(text) <= _LONGEST_TEXT else UNNAMED
        atom = _ATOMS.setdefault(key, Atom(text, value, (low, high), operation, (a, b)))
    return Polynomial({(atom,): 1})


def _terms(number: Any) -> Iterable[tuple[_Product, int]]:
    return number.terms.items() if isinstance(number, Polynomial) else [((), int(number))]


def _sum(terms: Iterable[tuple[_Product, int]], most_terms: float = _MOST_TERMS) -> Any:
    total: dict[_Product, int] = {}
    for atoms, factor in terms:
        total[atoms] = total.get(atoms, 0) + factor
    total = {atoms: factor for atoms, factor in total.items() if factor}
    if not any(total):
        return total.get((), 0)
    return Polynomial(total) if len(total) <= most_terms else _as_atom(Operation.ADD, Polynomial(total), 0)


def _joined(first: _Product, second: _Product) -> _Product:
    """An atom that is 0 or 1 is its own square."""
    new = (atom for atom in second if atom.bounds != (0, 1) or atom not in first)
    return tuple(sorted((*first, *new), key=lambda atom: atom.serial))


def _substituted(number: Any, size: Atom, value: int) -> Any:
    def of_atom(atom: Atom) -> Any:
        if size not in atom.unknowns:
            return Polynomial({(atom,): 1})
        return (
            value
            if atom is size
            else combine(atom.operation, *(_substituted(n, size, value) for n in atom.operands))
        )

    if size not in unknowns_in(number):
        return number
    if number.atom:
        return of_atom(number.atom)
    return sum(math.prod(map(of_atom, atoms), start=factor) for atoms, factor in number.terms.items())


def _resolved(atoms: _Product, factor: int) -> Iterable[tuple[_Product, int]]:
    """Beside a factor such as ``n == 1``, n is 1. That often settles the size of a broadcast."""
    for test in (atom for atom in atoms if atom.operation == Operation.EQUAL):
        left, value = test.operands
        size = left.atom if isinstance(left, Polynomial) and is_whole(left) and type(value) is int else None
        others = [atom for atom in atoms if atom is not test]
        # The substitution recurses, so it is only for atoms that are short enough to have a text.
        if (
            size
            and any(size in atom.unknowns for atom in others)
            and all(UNNAMED not in a.text for a in others)
        ):
            with contextlib.suppress(ArithmeticError, ValueError, TypeError):  # It has no value there.
                rest = _substituted(Polynomial({tuple(others): factor}), size, value)
                return [(_joined(product, (test,)), n) for product, n in _terms(rest)]
    return [(atoms, factor)]


def _without(atoms: _Product, divisors: _Product) -> _Product | None:
    rest = list(atoms)
    for atom in divisors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _divided_by_number(a: Polynomial, b: int) -> Any:
    """None of the factors of ``a`` is a multiple of ``b``, which is positive."""
    if a.bounds[0] // b == a.bounds[1] // b:
        return a.bounds[0] // b
    offset = a.terms.get((), 0)
    varying = a - offset
    if all(factor < 0 for factor in varying.terms.values()):
        return -((b - 1 - a) // b)
    if not 0 <= offset < b:
        return offset // b + (varying + offset % b) // b
    if (common := math.gcd(b, *varying.terms.values())) > 1:
        return (varying // common + offset // common) // (b // common)
    if varying.atom and varying.atom.operation == Operation.FLOOR_DIVIDE:
        inner, divisor = varying.atom.operands
        if type(divisor) is int and is_whole(inner):
            return (inner + offset * divisor) // (divisor * b)
    return _as_atom(Operation.FLOOR_DIVIDE, a, b)


def _floor_divided(a: Any, b: Any) -> Any:
    if a == b:
        return 1
    if a == 0 or (never_less(a, 0) and always_less(a, b)):
        return 0
    if isinstance(b, int) and b < 0:
        return -a // -b
    [(divisors, divisor), *others] = _terms(b)
    quotients = [(_without(atoms, divisors), factor) for atoms, factor in _terms(a) if factor % divisor == 0]
    exact = [(atoms, factor // divisor) for atoms, factor in quotients if atoms is not None]
    if exact and not others:
        part = _sum(exact)
        return part + (a - part * b) // b
    return _divided_by_number(a, b) if isinstance(b, int) else _as_atom(Operation.FLOOR_DIVIDE, a, b)


def _combined_integers(operation: Operation, a: Any, b: Any) -> Any:
    """None where the result is an atom."""
    match operation:
        case Operation.ADD:
            return _sum([*_terms(a), *_terms(b)])
        case Operation.SUBTRACT:
            return _sum([*_terms(a), *((atoms, -factor) for atoms, factor in _terms(b))])
        case Operation.MULTIPLY:
            products = (_resolved(_joined(p, q), x * y) for p, x in _terms(a) for q, y in _terms(b))
            return _sum(itertools.chain.from_iterable(products))
        case Operation.FLOOR_DIVIDE:
            return _floor_divided(a, b)
        case Operation.REMAINDER:
            rest = a - a // b * b
            return rest if isinstance(rest, int) or (never_less(rest, 0) and always_less(rest, b)) else None
        case Operation.MINIMUM | Operation.MAXIMUM if never_less(a, b) or never_less(b, a):
            return a if never_less(a, b) == (operation == Operation.MAXIMUM) else b
        case Operation.POWER if isinstance(b, int) and 0 <= b <= _MOST_FACTORS:
            return math.prod([a] * b)
        case Operation.EQUAL if isinstance(b, int) and b in (0, 1) and bounds_of(a) == (0, 1):
            return a if b else 1 - a
        case Operation.FLOOR:
            return a
    return None


def combine(operation: Operation, first: Any, second: Any) -> Any:
    if not isinstance(first, Polynomial) and not isinstance(second, Polynomial):
        return sizes.combine(operation, first, second)
    a, b = (int(n) if isinstance(n, numbers.Integral) else n for n in (first, second))
    if operation in (Operation.EQUAL, Operation.LESS):
        low, high = _bounds_of_difference(a, b)
        if operation == Operation.LESS and (high < 0 or low >= 0):
            return int(high < 0)
        if operation == Operation.EQUAL and (high < 0 or low > 0 or low == high):
            return int(low == 0)
    result = _combined_integers(operation, a, b) if is_whole(a) and is_whole(b) else None
    return _as_atom(operation, a, b) if result is None else result


def bounds_implied(condition: Polynomial) -> tuple[Atom, Bounds] | None:
    """An unknown, and closer bounds that it has wherever the condition is 1, as it is in the example."""
    holds = condition.atom is not None
    atom = (condition if holds else 1 - condition).atom
    if atom is None or atom.operation not in (Operation.EQUAL, Operation.LESS):
        return None
    difference = atom.operands[0] - atom.operands[1]
    [(atoms, slope), *others] = difference.terms.items()
    if len(atoms) > 1 or atoms[0].operands or any(rest for rest, _ in others):
        return None
    size, offset = atoms[0], difference.terms.get((), 0)
    low, high = size.bounds
    if atom.operation == Operation.EQUAL and holds:
        low = high = size.example
    elif atom.operation == Operation.EQUAL:
        low, high = low + (slope * low + offset == 0), high - (slope * high + offset == 0)
    else:
        slope, offset = (slope, offset + 1) if holds else (-slope, -offset)  # slope * size + offset <= 0
        low, high = (low, -offset // slope) if slope > 0 else (-(-offset // -slope), high)
    return None if (low, high) == size.bounds else (size, (low, high))


class TermValues:
    """The value of each term of a variant or a capture, worked out when it is first asked for.

    Args:
        measure: Gives the value of a term that reads a node, such as the size of an axis.
    """

    def __init__(self, terms: Sequence[Term], free_sizes: Sequence[Any], measure: Callable[[Term], Any]):
        self._terms, self._free_sizes, self._measure = terms, free_sizes, measure
        self._values: dict[int, Any] = {}

    def __getitem__(self, index: int) -> Any:
        pending = [index]
        while pending:
            term = self._terms[pending[-1]]
            operands = term[1:3] if Operation(term[0]).combines else ()
            if missing := [operand for operand in operands if operand not in self._values]:
                pending += missing
            elif (done := pending.pop()) not in self._values:
                self._values[done] = self._evaluate(term, [self._values[operand] for operand in operands])
        return self._values[index]

    def _evaluate(self, term: Term, operands: Sequence[Any]) -> Any:
        if operands:
            return combine(Operation(term[0]), *operands)
        if term[0] == Operation.INTEGER:
            return term[1]
        if term[0] == Operation.REAL:
            return struct.unpack("d", struct.pack("q", term[1]))[0]
        return self._free_sizes[term[1]] if term[0] == Operation.FREE_SIZE else self._measure(term)

    def open_conditions(self, reasons: Sequence[str]) -> dict[Any, str]:
        """Those that the sizes must meet and may not, with their reasons. Each is 1 where it is met."""
        conditions: dict[Any, str] = {}
        for operation, first, second, _ in self._terms:
            if operation == Operation.GUARD:
                conditions.setdefault(1 - one_if_equal(self[first], 0), reasons[second])
            elif operation in (Operation.FLOOR_DIVIDE, Operation.REMAINDER, Operation.DIVIDE):
                conditions.setdefault(1 - one_if_equal(self[second], 0), f"it divides by {self[second]}")
        conditions.pop(1, None)
        return conditions
