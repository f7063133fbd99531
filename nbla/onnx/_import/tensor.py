"""The values that converters take and give."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import nbla.functions as F
from nbla._core import OpType, Variable
from nbla.graph.marks import CONSTANT
from nbla.graph.sizes import Size, example
from nbla.onnx._import import dtypes
from nbla.onnx._import.dtypes import DType, Limits
from nbla.onnx._import.program import Array, DependsOnValues
from nbla.onnx._import.shapes import LARGEST_SIZE, any_free, nearest_float32

MAX_CONSTANT_SIZE = 2**32


class Observer(Protocol):
    """Computes values while their graph is still being built."""

    def compute(self, variable: Variable) -> bool: ...

    def observe(self, x: Tensor) -> Array: ...

    def as_sizes(self, x: Tensor) -> Tensor: ...

    def shaped_by_values(self, function: Callable[..., Variable], inputs: Sequence[Variable]) -> Variable: ...

    @property
    def takes_empties_as_any_size(self) -> bool: ...


observer: ContextVar[Observer] = ContextVar("observer")

_op_named = functools.cache(OpType)


def call(op: str, inputs: tuple[Variable | None, ...], *arguments: Any) -> Any:
    """Apply an op by its class name. The internal ones have no Python function."""
    return _op_named(op).call(inputs, arguments)


def storable(array: Array) -> Array:
    """As nbla's arrays hold it: integers and float64 as they are, and all else as float32."""
    keeps = array.dtype.kind in "iu" or array.dtype == dtypes.FLOAT64
    return array if keeps else array.astype(np.float32, copy=False)


class Tensor:
    """An ONNX value of known shape and dtype: a constant, or a variable of the graph.

    nnabla's functions work in float32, which holds bools, narrow floats and small integers exactly. For
    other values there are two variables. `exact` comes from typed ops. `variable` may be rounded to float32,
    which does no harm to an index or before a cast to float, and so keeps most graphs free of typed ops.
    """

    __array_ufunc__ = None

    combine: ClassVar[Callable[[str, Operand, Operand], Tensor]]
    """What the operators call. `arithmetic`, which is built on this class, supplies it."""
    filler: Any = None
    """The value of every element, if it is one known number spread over a free shape."""

    def __init__(
        self, dtype: DType, variable: Variable, exact: Variable | None = None, limits: Limits | None = None
    ) -> None:
        self.dtype, self.shape = dtype, variable.shape
        self.array: Array | None = None
        """The values, if it is a constant."""
        self.variable = variable
        if dtype in dtypes.LIMITS:
            self.limits = limits or dtypes.LIMITS[dtype]
            if variable.parent is not None:
                variable.need_grad = False
        self.is_wide = exact is not None and not self.computes_in_float32
        """Whether `variable` may be rounded."""
        self.exact = exact if exact is not None and self.is_wide else variable

    @staticmethod
    def typed(dtype: DType, variable: Variable, limits: Limits | None = None) -> Tensor:
        """For a variable that holds ``dtype`` itself."""
        return Tensor(dtype, variable, variable, limits)

    @property
    def computes_in_float32(self) -> bool:
        if self.dtype in dtypes.LIMITS:
            return dtypes.within(self.limits, dtypes.WHOLE_IN_FLOAT32)
        return self.dtype != dtypes.FLOAT64

    @property
    def is_float(self) -> bool:
        return self.dtype in dtypes.FLOATS

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_empty(self) -> bool:
        """False leaves no guard, so what follows must be right for no elements too, or refuse them."""
        size = self.size
        if example(size) != 0 or (isinstance(size, Size) and observer.get().takes_empties_as_any_size):
            return False
        return size == 0

    @property
    def value(self) -> Array:
        """Its values, now. If they depend on the inputs', the graph holds only while they stay the same."""
        return observer.get().observe(self) if self.array is None else self.array

    @property
    def number(self) -> Any:
        """Its one element if it is a constant that has no more, and else None."""
        return self.array.item() if self.array is not None and self.array.size == 1 else None

    @property
    def foldable(self) -> Array | None:
        """Its values, if it is a constant that may be copied for each graph. Weights are shared instead."""
        is_weight = self.array is not None and self.array.size > 2**16 and self.array.flags.c_contiguous
        return None if is_weight else self.array

    def axis(self, axis: int, extra: int = 0) -> int:
        """An axis counted from the front, among its own and ``extra`` new ones."""
        rank = self.ndim + extra
        if not -rank <= axis < rank:
            raise ValueError(f"axis {axis} is out of range for shape {self.shape}")
        return axis % rank

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __add__(self, other: Operand) -> Tensor:
        return Tensor.combine("Add2", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return Tensor.combine("Sub2", self, other)

    def __rsub__(self, other: float) -> Tensor:
        return Tensor.combine("Sub2", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return Tensor.combine("Mul2", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers round towards zero."""
        return Tensor.combine("Div2", self, other)

    def __rtruediv__(self, other: float) -> Tensor:
        return Tensor.combine("Div2", other, self)

    def __neg__(self) -> Tensor:
        return self * -1 if self.is_float else 0 - self

    def __lt__(self, other: Operand) -> Tensor:
        return Tensor.combine("Less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return Tensor.combine("LessEqual", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return Tensor.combine("Less", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return Tensor.combine("LessEqual", other, self)

    __radd__, __rmul__ = __add__, __mul__


Operand: TypeAlias = Tensor | float


class Constant(Tensor):
    """It gets a variable only if the graph comes to read it, which most shape arithmetic never does."""

    array: Array

    def __init__(self, values: ArrayLike, dtype: DTypeLike | None = None) -> None:
        with np.errstate(all="ignore"):
            self.array = np.asarray(values) if dtype is None else np.asarray(values).astype(dtype, copy=False)
        self.dtype, self.shape = self.array.dtype, self.array.shape
        if self.size > MAX_CONSTANT_SIZE:  # A broadcast takes no memory until it is read.
            raise ValueError(f"a constant of shape {self.shape} has more than {MAX_CONSTANT_SIZE} elements")

    @functools.cached_property
    def variable(self) -> Variable:  # type: ignore[override]
        variable = Variable.from_numpy_array(storable(self.array), need_grad=False)
        variable.info = CONSTANT
        if self.array.dtype == variable.data.dtype:
            self.array = variable.data.get_data("r")  # One copy serves both.
        return variable

    @functools.cached_property
    def limits(self) -> Limits:  # type: ignore[override]
        if self.dtype.kind in "iu" and self.dtype.itemsize == 1 and self.foldable is None:
            return dtypes.LIMITS[self.dtype]  # Reading a spilled weight would bring it into memory.
        return (int(self.array.min()), int(self.array.max())) if self.array.size else (0, 0)

    @property
    def exact(self) -> Variable:  # type: ignore[override]
        return self.variable

    @property
    def is_wide(self) -> bool:  # type: ignore[override]
        return not self.computes_in_float32


class FromSizes(Tensor):
    """A few numbers, of which some follow from free sizes. Like a constant, it has variables on demand."""

    def __init__(self, elements: Array, dtype: DType, limits: Limits | None) -> None:
        self.elements, self.dtype, self.shape, self.array = elements, dtype, elements.shape, None
        if dtype in dtypes.LIMITS:
            self.limits = limits or dtypes.LIMITS[dtype]
        self.is_wide = not self.computes_in_float32

    def _in_float32(self, numbers: Sequence[Any]) -> Any:
        if not self.shape:
            return F.constant(numbers[0], ())
        return F.reshape(F.concatenate(*(F.constant(n, (1,)) for n in numbers), axis=0), self.shape)

    @functools.cached_property
    def variable(self) -> Variable:  # type: ignore[override]
        return self._in_float32(list(self.elements.flat))  # type: ignore[no-any-return]

    @functools.cached_property
    def exact(self) -> Variable:  # type: ignore[override]
        """The sum of three parts, each of which float32 holds."""
        if not self.is_wide:
            return self.variable
        rests, parts = list(self.elements.flat), []
        for bits in (24, 48):
            part = [nearest_float32(n) if self.is_float else n % 2**bits for n in rests]
            rests = [n - taken for n, taken in zip(rests, part, strict=True)]
            parts.append(self._in_float32(part))
        total = self._in_float32(rests)
        for variable in reversed(parts):
            total = call("TypedBinary", (total, variable), "float64" if self.is_float else "int64", "Add2")
        return total  # type: ignore[no-any-return]

    @property
    def value(self) -> Array:
        """This fixes the sizes."""
        plain = [n.fixed() if isinstance(n, Size) else n for n in self.elements.flat]
        return np.array(plain, self.dtype).reshape(self.shape)


def from_numbers(
    numbers: Sequence[Any], shape: Sequence[int], dtype: DType, limits: Limits | None = None
) -> Tensor:
    """A constant, unless some of the numbers are free."""
    if not any_free(numbers):
        return Constant(np.array(numbers, dtype).reshape(shape))
    elements = np.fromiter(numbers, object, len(numbers)).reshape(shape)
    return FromSizes(elements, dtype, limits)


def from_number(number: Any, dtype: DType) -> Tensor:
    if not isinstance(number, Size):
        return Constant(number, dtype)
    return from_numbers([number * 1.0 if dtype in dtypes.FLOATS else number], (), dtype)


def single_number(x: Tensor) -> Any:
    """As `Tensor.number`, but it may be a Size."""
    return x.elements.item() if isinstance(x, FromSizes) and x.size == 1 else x.number


def as_tensor(result: Any, dtype: DType) -> Any:
    """What a converter gave, with a float32 variable standing for ``dtype``."""
    return Tensor(dtype, result) if isinstance(result, Variable) else result


def full(shape: Any, value: Any, dtype: DType) -> Tensor:
    if any(example(size) < 0 for size in shape):
        raise ValueError(f"sizes must not be negative, got {list(shape)}")
    element = Constant(value, dtype)
    if not any_free(shape):
        return Constant(np.broadcast_to(element.array, shape))
    exact = call("TypedBroadcast", (element.exact,), dtype.name, shape) if element.is_wide else None
    limits = None if element.is_float else element.limits
    result = Tensor(dtype, F.constant(float(element.number), shape), exact, limits)
    result.filler = element.number
    return result


def count_up(count: int) -> Tensor:
    if not isinstance(count, Size):
        return Constant(np.arange(count), dtypes.INT64)
    # F.arange would round. The running sum needs at least one term, so it gets one too many.
    sums = call("TypedReduce", (F.constant(1, (1, count + 1, 1)),), "int64", "Add2", True)
    from_one = call("TypedSlice", (F.reshape(sums, (count + 1,)),), "int64", [0], [count], [1])
    exact = call("TypedBinary", (from_one, F.constant(1, ())), "int64", "Sub2")
    return Tensor.typed(dtypes.INT64, exact, (0, LARGEST_SIZE))


class _OfOpenShape(Tensor):
    """It can be an output of the model, but no input of a node."""

    def __init__(self, source: Tensor) -> None:
        vars(self).update(vars(source))

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        raise DependsOnValues


def value_shaped(
    dtype: DType, function: Callable[..., Variable], *inputs: Variable, limits: Limits
) -> Tensor:
    """The result of a function whose shape depends on values."""
    try:
        return Tensor.typed(dtype, observer.get().shaped_by_values(function, inputs), limits)
    except DependsOnValues:
        return _OfOpenShape(Tensor.typed(dtype, function(*inputs), limits))


def _as_sizes(x: Tensor) -> Tensor:
    return x if isinstance(x, Constant | FromSizes) else observer.get().as_sizes(x)


Integers: TypeAlias = Tensor | list[int]
"""An attribute that a later opset made an input."""


def integers(given: Integers) -> list[int]:
    """While a model is compiled, they may be Sizes. So may the result of `scalar`."""
    if not isinstance(given, Tensor):
        return given
    if not given.is_float and isinstance(given := _as_sizes(given), FromSizes):
        return list(given.elements.flat)
    return [int(n) for n in given.value.ravel()]


def scalar(given: Operand) -> Any:
    """The one value of an input, or an attribute as it is."""
    if not isinstance(given, Tensor):
        return given
    if given.size != 1:
        raise ValueError(f"expected a single number, got shape {given.shape}")
    given = _as_sizes(given)
    return (given.elements if isinstance(given, FromSizes) else given.value).item()
