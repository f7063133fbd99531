"""Arithmetic in a tensor's own dtype: by nnabla's functions where float32 is exact, and else by typed ops."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import nbla.functions as F
from nbla._core import Variable
from nbla.graph.sizes import Size, broadcast_shapes
from nbla.onnx._import import dtypes, movement
from nbla.onnx._import.dtypes import BOOL, FLOAT32, FLOAT64, INT64, NARROW_FLOATS, DType, Limits
from nbla.onnx._import.shapes import always_equal, at_most
from nbla.onnx._import.tensor import Constant, Operand, Tensor, call, from_number, full, single_number


def _truncate(x: Variable) -> Any:
    return F.floor(F.maximum_scalar(x, 0)) + F.ceil(F.minimum_scalar(x, 0))


def cast(x: Tensor, dtype: DType) -> Tensor:
    if dtype == x.dtype:
        return x
    if x.foldable is not None:
        return Constant(x.foldable, dtype)
    if dtype == BOOL:
        return negate(equal(x, 0))
    if dtype == FLOAT32:  # Any function converts its input.
        return Tensor(dtype, x.variable if x.is_float and not x.is_wide else x.variable * 1)
    if dtype == FLOAT64 and not x.is_wide:
        return Tensor(dtype, x.variable)
    if dtype in dtypes.LIMITS and x.dtype in NARROW_FLOATS:
        return Tensor(dtype, _truncate(x.variable))
    whole_numbers = dtypes.LIMITS.get(dtype, (-256, 256))  # which every float holds
    if not x.is_float and dtypes.within(x.limits, whole_numbers):
        return Tensor(dtype, x.variable, x.exact if x.is_wide else None, x.limits)
    return Tensor.typed(dtype, call("TypedCast", (x.exact,), dtype.name))


def unary(function: str, x: Tensor) -> Tensor:
    """``function`` is the class name of a float32 op that has no arguments."""
    if x.dtype in NARROW_FLOATS:
        return Tensor(x.dtype, call(function, (x.variable,)))
    return cast(Tensor.typed(FLOAT64, call("TypedUnary", (x.exact,), function)), x.dtype)


def _divide(x: Variable, divisor: float) -> Any:
    """A product with the reciprocal fuses better, and serves where it is exact or the rounding is open."""
    after_product = x.parent is not None and x.parent.name == "BatchMatmul"
    is_exact = not isinstance(divisor, Size) and abs(math.frexp(divisor)[0]) == 0.5
    if (after_product or is_exact) and 1e-30 < abs(divisor) < 1e30:
        return F.mul_scalar(x, 1 / divisor)
    return F.div2(x, F.constant(divisor, (1,) * x.ndim))


_Function = Callable[[Any, Any], Any]
# For two variables; for a variable and a number; and for the same where the number is the first operand.
_IN_FLOAT32: dict[str, tuple[_Function, _Function, _Function]] = {
    "Add2": (F.add2, F.add_scalar, F.add_scalar),
    "Sub2": (F.sub2, lambda x, number: F.add_scalar(x, -number), F.r_sub_scalar),
    "Mul2": (F.mul2, F.mul_scalar, F.mul_scalar),
    "Div2": (F.div2, _divide, F.r_div_scalar),
    "Pow2": (F.pow2, F.pow_scalar, F.r_pow_scalar),
    "Maximum2": (F.maximum2, F.maximum_scalar, F.maximum_scalar),
    "Minimum2": (F.minimum2, F.minimum_scalar, F.minimum_scalar),
    "Equal": (F.equal, F.equal_scalar, F.equal_scalar),
    "Less": (F.less, F.less_scalar, F.greater_scalar),
    "LessEqual": (F.less_equal, F.less_equal_scalar, F.greater_equal_scalar),
}
_COMPARISONS = {"Equal", "Less", "LessEqual"}
# Those whose extremes are at the operands' extremes.
_MONOTONIC: dict[str, _Function] = {
    "Add2": operator.add,
    "Sub2": operator.sub,
    "Mul2": operator.mul,
    "Maximum2": max,
    "Minimum2": min,
}


def _in_float32(function: str, a: Tensor, b: Tensor) -> Any:
    on_variables, number_second, number_first = _IN_FLOAT32[function]
    if b.ndim <= a.ndim and (number := single_number(b)) is not None:
        return number_second(a.variable, number * 1.0)
    if a.ndim <= b.ndim and (number := single_number(a)) is not None:
        return number_first(b.variable, number * 1.0)
    return on_variables(a.variable, b.variable)


def _if_it_fits(limits: Limits, dtype: DType) -> Limits | None:
    """None if the integers may wrap around."""
    return limits if dtypes.within(limits, dtypes.LIMITS[dtype]) else None


def _exact_in_float32(limits: Limits | None, *operands: Tensor) -> bool:
    small = limits is not None and dtypes.within(limits, dtypes.WHOLE_IN_FLOAT32)
    return small and all(x.computes_in_float32 for x in operands)


def _as_tensors(a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    """A number takes the dtype of the other operand, at no less than float32's precision."""
    dtype = next(x.dtype for x in (a, b) if isinstance(x, Tensor))
    precise = FLOAT32 if dtype in NARROW_FLOATS else dtype
    first, second = (x if isinstance(x, Tensor) else from_number(x, precise) for x in (a, b))
    return first, second


def combine(function: str, first: Operand, second: Operand) -> Tensor:
    """One of the functions of the op TypedBinary, on operands of one dtype that broadcast."""
    a, b = _as_tensors(first, second)
    dtype = (a if isinstance(first, Tensor) else b).dtype
    limits = None
    if a.is_float:
        plain = dtype != FLOAT64
    elif function in _COMPARISONS:  # Rounding moves no large integer past a small one.
        plain = any(dtypes.within(x.limits, (-(2**23), 2**23)) for x in (a, b))
    else:
        if function in _MONOTONIC:
            corners = [_MONOTONIC[function](*pair) for pair in itertools.product(a.limits, b.limits)]
            limits = _if_it_fits((min(corners), max(corners)), dtype)
        plain = _exact_in_float32(limits, a, b)
    result = BOOL if function in _COMPARISONS else dtype
    if not plain:
        return Tensor.typed(result, call("TypedBinary", (a.exact, b.exact), dtype.name, function), limits)
    y = _in_float32(function, a, b)
    if function == "Mul2" and limits and min(a.limits[0], b.limits[0]) < 0:
        y = y + 0  # Integers have no negative zero.
    return Tensor(result, y, limits=limits)


def equal(a: Operand, b: Operand) -> Tensor:
    return combine("Equal", a, b)


def maximum(a: Operand, b: Operand) -> Tensor:
    return combine("Maximum2", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return combine("Minimum2", a, b)


def negate(x: Tensor) -> Tensor:
    return Tensor(BOOL, F.logical_not(x.variable))


def absolute(x: Tensor) -> Tensor:
    if x.is_float:
        return unary("Abs", x)
    return x if x.limits[0] >= 0 else maximum(x, -x)


def _choice(x: Tensor) -> Any:
    """A single number becomes a function, since the planner cannot know what a leaf will hold."""
    if x.is_float and x.array is not None and x.array.size == 1 and not x.is_wide:
        return F.constant(float(x.array.item()), x.shape)
    return x.variable


def where(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    a, b = _as_tensors(if_true, if_false)
    dtype = (a if isinstance(if_true, Tensor) else b).dtype
    if condition.array is not None and (condition.array.all() or not condition.array.any()):
        chosen = cast(a if condition.array.all() else b, dtype)
        return movement.broadcast(chosen, broadcast_shapes(condition.shape, a.shape, b.shape))
    exact = None
    if a.is_wide or b.is_wide:
        exact = call("TypedSelect", (condition.variable, a.exact, b.exact), dtype.name)
    limits = None if a.is_float else dtypes.union(a.limits, b.limits)
    return Tensor(dtype, call("Select", (condition.variable, _choice(a), _choice(b))), exact, limits)


def neutral(function: str, dtype: DType) -> float:
    """The result of a reduction over no elements."""
    low, high = dtypes.LIMITS.get(dtype, (-math.inf, math.inf))
    return {"Add2": 0, "Mul2": 1, "Maximum2": low, "Minimum2": high}[function]


def _limits_over(function: str, x: Tensor, count: int) -> Limits | None:
    """Of what ``function`` makes of up to ``count`` elements."""
    if x.is_float:
        return None
    if function == "Add2":
        count = at_most(count)
        return _if_it_fits(dtypes.union(x.limits, (count * x.limits[0], count * x.limits[1])), x.dtype)
    if function == "Mul2":
        return (0, 1) if dtypes.within(x.limits, (0, 1)) else None
    return x.limits


def reduced_shape(x: Tensor, axes: Sequence[int], keepdims: bool) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdims or axis not in axes]


def reduce(function: str, x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    """Combine the elements along ``axes`` by Add2, Mul2, Maximum2 or Minimum2."""
    shape, count = reduced_shape(x, axes, keepdims), math.prod(x.shape[axis] for axis in axes)
    if x.is_empty:
        return full(shape, neutral(function, x.dtype), x.dtype)
    if always_equal(count, 1):
        return movement.reshape(x, shape)
    limits = _limits_over(function, x, count)
    if x.dtype in NARROW_FLOATS or _exact_in_float32(limits, x):
        plain: Any = {"Add2": F.sum, "Mul2": F.prod, "Maximum2": F.max, "Minimum2": F.min}[function]
        return Tensor(x.dtype, plain(x.variable, sorted(axes), keepdims), limits=limits)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    outer = math.prod(x.shape[axis] for axis in kept)
    rows = movement.reshape(movement.transpose(x, [*kept, *axes]), (outer, count, 1))
    y = call("TypedReduce", (rows.exact,), x.dtype.name, function, False)
    return movement.reshape(Tensor.typed(x.dtype, y, limits), shape)


def mean(x: Tensor, axes: Sequence[int], keepdims: bool = True) -> Tensor:
    if x.dtype in NARROW_FLOATS and not x.is_empty and axes:
        return Tensor(x.dtype, F.mean(x.variable, sorted(axes), keepdims))
    wide = x if x.is_float or x.dtype.itemsize == 8 else cast(x, INT64)
    return cast(reduce("Add2", wide, axes, keepdims) / math.prod(x.shape[axis] for axis in axes), x.dtype)


def accumulate(function: str, x: Tensor, axis: int) -> Tensor:
    """The running sums (Add2) or products (Mul2)."""
    if x.is_empty:
        return x
    limits = _limits_over(function, x, x.shape[axis])
    if x.dtype in NARROW_FLOATS or _exact_in_float32(limits, x):
        return Tensor(
            x.dtype, (F.cumsum if function == "Add2" else F.cumprod)(x.variable, axis), limits=limits
        )
    lines = movement.reshape(x, (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))
    y = call("TypedReduce", (lines.exact,), x.dtype.name, function, True)
    return movement.reshape(Tensor.typed(x.dtype, y, limits), x.shape)


def argsort(x: Tensor, descending: bool = False) -> Tensor:
    """Along the last axis. Equal elements keep their order."""
    dtype = FLOAT32 if x.dtype in NARROW_FLOATS else x.dtype
    order = call("TypedArgSort", (x.exact,), dtype.name, descending)
    return Tensor.typed(INT64, order, (0, at_most(x.shape[-1])))


def _product_in_float32(a: Variable, b: Variable) -> Any:
    return F.affine(a, b, base_axis=a.ndim - 1) if b.ndim == 2 else F.batch_matmul(a, b)


def _matrix_product(a: Tensor, b: Tensor, shape: tuple[int, ...]) -> Tensor:
    depth = b.shape[-2] if isinstance(a.shape[-1], Size) else a.shape[-1]
    if a.is_empty or b.is_empty:
        return full(shape, 0, a.dtype)
    if a.dtype in NARROW_FLOATS:
        return Tensor(a.dtype, _product_in_float32(a.variable, b.variable))
    # Products of small integers, as in a quantized model, can go through float32 in runs that stay exact.
    term = math.inf if a.is_float else max(1, *map(abs, a.limits)) * max(1, *map(abs, b.limits))
    run = int(dtypes.WHOLE_IN_FLOAT32[1] // term)
    if not isinstance(depth, Size) and run >= min(depth, 64):
        parts = []
        for start in range(0, depth, run):
            part = slice(start, start + run)
            left, right = movement.cut(a, {a.ndim - 1: part}), movement.cut(b, {b.ndim - 2: part})
            most = int(term) * min(run, depth - start)
            y = _product_in_float32(left.variable, right.variable)
            parts.append(cast(Tensor(INT64, y, limits=(-most, most)), a.dtype))
        return sum(parts[1:], parts[0])
    count = math.prod(shape[:-2])
    stacks = [
        movement.reshape(movement.broadcast(x, shape[:-2] + x.shape[-2:]), (count, *x.shape[-2:]))
        for x in (a, b)
    ]
    y = call("TypedMatMul", tuple(x.exact for x in stacks), a.dtype.name)
    return movement.reshape(Tensor.typed(a.dtype, y), shape)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's rules."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"cannot multiply matrices of the shapes {a.shape} and {b.shape}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    a = a if rows else movement.reshape(a, (1, a.size))
    b = b if columns else movement.reshape(b, (b.size, 1))
    product = _matrix_product(a, b, (*batch, a.shape[-2], b.shape[-1]))
    return product if rows and columns else movement.reshape(product, batch + rows + columns)


Tensor.combine = staticmethod(combine)
