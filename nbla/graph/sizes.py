"""Sizes that remember how they were computed.

While a program is captured, shapes hold these in place of ints. Arithmetic gives further sizes. Whatever
needs an answer now, such as a comparison or ``range(n)``, gets the answer for the example at hand, and leaves
a guard: the captured graph then serves only the sizes that give the same answer.

The functions here take plain numbers too. They let the library do without guards where it can.
"""

from __future__ import annotations

import enum
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nbla._core import Symbolic, current_capture


class Operation(enum.IntEnum):
    """As in src/cpp/model/terms.hpp."""

    INTEGER = 0
    REAL = enum.auto()
    FREE_SIZE = enum.auto()
    AXIS = enum.auto()
    GUARD = enum.auto()
    ADD = enum.auto()
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    FLOOR_DIVIDE = enum.auto()
    REMAINDER = enum.auto()
    MINIMUM = enum.auto()
    MAXIMUM = enum.auto()
    DIVIDE = enum.auto()
    POWER = enum.auto()
    EQUAL = enum.auto()
    LESS = enum.auto()
    FLOOR = enum.auto()
    ELEMENT = enum.auto()

    @property
    def combines(self) -> bool:
        """Whether its first two fields are terms."""
        return Operation.ADD <= self <= Operation.FLOOR


# How each is computed, and how a message shows it.
_RULES: dict[Operation, tuple[Callable[[Any, Any], Any], str]] = {
    Operation.ADD: (operator.add, "({} + {})"),
    Operation.SUBTRACT: (operator.sub, "({} - {})"),
    Operation.MULTIPLY: (operator.mul, "{} * {}"),
    Operation.FLOOR_DIVIDE: (operator.floordiv, "({} // {})"),
    Operation.REMAINDER: (operator.mod, "({} % {})"),
    Operation.MINIMUM: (min, "min({}, {})"),
    Operation.MAXIMUM: (max, "max({}, {})"),
    Operation.DIVIDE: (operator.truediv, "({} / {})"),
    Operation.POWER: (operator.pow, "{} ** {}"),
    Operation.EQUAL: (lambda a, b: int(a == b), "({} == {})"),
    Operation.LESS: (lambda a, b: int(a < b), "({} < {})"),
    Operation.FLOOR: (lambda a, _: math.floor(a), "floor({})"),
}
_NEUTRAL = {Operation.ADD: 0, Operation.SUBTRACT: 0, Operation.MULTIPLY: 1}
_LONGEST_TEXT = 120


class Owner(Protocol):
    """What a size needs of its capture."""

    def combined(self, operation: Operation, first: Any, second: Any, value: float, text: str) -> Size: ...

    def require(self, size: Size, relation: str, other: Any) -> None: ...

    def fix(self, size: Size) -> None: ...

    def note_text(self, size: Size) -> None: ...


def _is_live(value: object) -> bool:
    """Outside its capture, as on another thread, a size is a plain number."""
    return isinstance(value, Size) and value.owner is current_capture()


def example(value: Any) -> Any:
    """What a size is in the example at hand. This leaves no guard, so the graph must not depend on it."""
    return value.value if isinstance(value, Size) else value


def plain(value: Any) -> Any:
    """A size as a plain number, which fixes it."""
    return value.fixed() if isinstance(value, Size) else value


def pattern_of(operation: Operation) -> str:
    """How a message shows it, with a place for each operand."""
    return _RULES[operation][1]


def text_of(value: Any) -> str:
    return value.text if isinstance(value, Size) else str(value)


def _operand(value: Any) -> Any:
    if _is_live(value):
        return value
    value = plain(value)
    return int(value) if isinstance(value, numbers.Integral | np.bool_) else float(value)


def combine(operation: Operation, first: Any, second: Any) -> Any:
    """A size if either operand is one, and else a plain number."""
    first, second = _operand(first), _operand(second)
    compute, pattern = _RULES[operation]
    value = compute(example(first), example(second))
    if not isinstance(first, Size) and not isinstance(second, Size):
        return value
    if type(second) is int and second == _NEUTRAL.get(operation):
        return first
    if type(first) is int and operation != Operation.SUBTRACT and first == _NEUTRAL.get(operation):
        return second
    text = pattern.format(text_of(first), text_of(second))
    owner = first.owner if isinstance(first, Size) else second.owner
    return owner.combined(operation, first, second, value, text if len(text) < _LONGEST_TEXT else "a size")


def minimum(first: Any, second: Any) -> Any:
    return first if first is second else combine(Operation.MINIMUM, first, second)


def maximum(first: Any, second: Any) -> Any:
    return first if first is second else combine(Operation.MAXIMUM, first, second)


def one_if_less(first: Any, second: Any) -> Any:
    """1 or 0."""
    return combine(Operation.LESS, first, second)


def one_if_equal(first: Any, second: Any) -> Any:
    """1 or 0."""
    return 1 if first is second and isinstance(first, Size) else combine(Operation.EQUAL, first, second)


def choose(condition: Any, if_one: Any, if_zero: Any) -> Any:
    """One of two finite numbers, by a condition that is 1 or 0."""
    if not isinstance(condition, Size):
        return if_one if condition else if_zero
    return if_one if if_one is if_zero else condition * if_one + (1 - condition) * if_zero


def surely_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether shapes are equal, for a shortcut. False leaves no guard, so the long way must always work."""
    if current_capture() is not None and tuple(map(example, first)) != tuple(map(example, second)):
        return False
    return tuple(first) == tuple(second)


def broadcast_shapes(*shapes: Sequence[Any]) -> tuple[Any, ...]:
    """As NumPy's, which checks the example. At other sizes, that is left to the op that broadcasts."""
    if current_capture() is None:
        return np.broadcast_shapes(*shapes)
    in_example = np.broadcast_shapes(*(tuple(map(example, shape)) for shape in shapes))
    result: list[Any] = [1] * len(in_example)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if isinstance(result[axis], Size) and not isinstance(size, Size) and size != 1:
                result[axis] = size
            else:
                result[axis] = choose(one_if_equal(result[axis], 1), size, result[axis])
    return tuple(result)


def slice_steps(part: slice, size: Any) -> tuple[Any, Any, Any]:
    """The first index, the step and the number of indices that ``part`` takes from an axis of ``size``."""
    if current_capture() is None:
        steps = range(size)[part]
        return steps.start, steps.step, len(steps)
    if part.start is None and part.stop is None and part.step is None:
        return 0, 1, size
    step = 1 if part.step is None else part.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def bound(index: Any, default: Any) -> Any:
        if index is None:
            return default
        return minimum(maximum(choose(one_if_less(index, 0), index + size, index), lowest), highest)

    start = bound(part.start, lowest if step > 0 else highest)
    stop = bound(part.stop, highest if step > 0 else lowest)
    return start, step, maximum(-((start - stop) // step), 0)


def _arithmetic(operation: Operation, compute: Callable[[Any, Any], Any], swap: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, numbers.Real | Size | np.bool_):
            return combine(operation, other, self) if swap else combine(operation, self, other)
        if isinstance(other, np.ndarray):
            return compute(other, self.fixed()) if swap else compute(self.fixed(), other)
        return NotImplemented

    return method


def _comparison(compare: Callable[[Any, Any], Any], if_true: str, if_false: str) -> Any:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, np.ndarray) or not _is_live(self):
            return compare(self.fixed(), other)
        if not isinstance(other, numbers.Real | Size | np.bool_):
            return NotImplemented
        answer = bool(compare(self.value, example(other)))
        if other is not self:
            self.owner.require(self, if_true if answer else if_false, _operand(other))
        return answer

    return method


_UFUNCS = {
    np.add: Operation.ADD,
    np.subtract: Operation.SUBTRACT,
    np.multiply: Operation.MULTIPLY,
    np.floor_divide: Operation.FLOOR_DIVIDE,
    np.remainder: Operation.REMAINDER,
    np.minimum: Operation.MINIMUM,
    np.maximum: Operation.MAXIMUM,
    np.divide: Operation.DIVIDE,
    np.power: Operation.POWER,
}
_COMPARING_UFUNCS = {
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}


class Size(Symbolic):
    """A number that follows from the free sizes. It is whole, unless a division or a float went into it."""

    def __init__(self, owner: Owner, term: int, value: float, text: str) -> None:
        self.owner = owner
        self.term = term
        """Its place in the owner's list."""
        self.value: Any = value
        self.text = text

    def fixed(self) -> Any:
        """As a plain number. The graph then holds for no other value."""
        self.owner.fix(self)
        return self.value

    def truncated(self) -> Any:
        """Rounded towards zero."""
        if isinstance(self.value, int):
            return self
        return choose(one_if_less(self, 0), math.ceil(self), math.floor(self))

    __add__, __radd__ = (_arithmetic(Operation.ADD, operator.add, swap) for swap in (False, True))
    __sub__, __rsub__ = (_arithmetic(Operation.SUBTRACT, operator.sub, swap) for swap in (False, True))
    __mul__, __rmul__ = (_arithmetic(Operation.MULTIPLY, operator.mul, swap) for swap in (False, True))
    __mod__, __rmod__ = (_arithmetic(Operation.REMAINDER, operator.mod, swap) for swap in (False, True))
    __pow__, __rpow__ = (_arithmetic(Operation.POWER, operator.pow, swap) for swap in (False, True))
    __truediv__ = _arithmetic(Operation.DIVIDE, operator.truediv)
    __rtruediv__ = _arithmetic(Operation.DIVIDE, operator.truediv, swap=True)
    __floordiv__ = _arithmetic(Operation.FLOOR_DIVIDE, operator.floordiv)
    __rfloordiv__ = _arithmetic(Operation.FLOOR_DIVIDE, operator.floordiv, swap=True)

    __eq__, __ne__ = _comparison(operator.eq, "==", "!="), _comparison(operator.ne, "!=", "==")
    __lt__, __ge__ = _comparison(operator.lt, "<", ">="), _comparison(operator.ge, ">=", "<")
    __gt__, __le__ = _comparison(operator.gt, ">", "<="), _comparison(operator.le, "<=", ">")

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Any:
        return maximum(self, -self)

    def __floor__(self) -> Any:
        return self if isinstance(self.value, int) else combine(Operation.FLOOR, self, self)

    def __ceil__(self) -> Any:
        return self if isinstance(self.value, int) else -math.floor(-self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rshift__(self, bits: int) -> Any:
        return self // 2**bits

    def __lshift__(self, bits: int) -> Any:
        return self * 2**bits

    def __and__(self, other: int) -> Any:
        return self.fixed() & other

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(plain(self.truncated()))

    __trunc__ = __int__

    def __float__(self) -> float:
        return float(self.fixed())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.fixed(), digits)

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.fixed(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        scalars = [x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        if method == "__call__" and not options and all(isinstance(x, numbers.Real | Size) for x in scalars):
            if ufunc in _UFUNCS:
                return combine(_UFUNCS[ufunc], *scalars)
            if ufunc in _COMPARING_UFUNCS:
                return _COMPARING_UFUNCS[ufunc](*map(_operand, scalars))
            if ufunc is np.sqrt:
                return self**0.5
        return getattr(ufunc, method)(*map(plain, inputs), **options)

    def __deepcopy__(self, _: object) -> Size:
        return self

    # Text leaves no guard, so that a program can print its shapes, unless it goes into a parameter's name.
    def __repr__(self) -> str:
        return format(self)

    def __format__(self, specification: str) -> str:
        self.owner.note_text(self)
        return format(self.value, specification)


numbers.Integral.register(Size)
