# What Variable and NdArray have in common: their shape, operators, indexing and NumPy's methods.

cdef OpType ADD2 = OpType("Add2"), ADD_SCALAR = OpType("AddScalar")
cdef OpType SUB2 = OpType("Sub2"), R_SUB_SCALAR = OpType("RSubScalar")
cdef OpType MUL2 = OpType("Mul2"), MUL_SCALAR = OpType("MulScalar")
cdef OpType DIV2 = OpType("Div2"), R_DIV_SCALAR = OpType("RDivScalar")
cdef OpType POW2 = OpType("Pow2"), POW_SCALAR = OpType("PowScalar"), R_POW_SCALAR = OpType("RPowScalar")
cdef OpType RESHAPE = OpType("Reshape")


cdef object operand(value):
    if isinstance(value, Symbolic):
        return value
    try:
        return to_real(value)
    except TypeError:
        remedy = " Wrap it with nn.Variable.from_numpy_array." if isinstance(value, np.ndarray) else ""
        raise TypeError(
            f"an operand must be a Variable, an NdArray or a number, got {type(value).__name__}.{remedy}"
        ) from None


cdef object with_either(OpType on_arrays, OpType on_number, x, other):
    if isinstance(other, Tensor):
        return on_arrays.call((x, other), (False,))
    return on_number.call((x,), (operand(other), False))


cdef object compared(Tensor x, other, str function):
    if isinstance(other, Tensor):
        return as_condition(getattr(provided.functions, function)(x, other))
    return as_condition(getattr(provided.functions, function + "_scalar")(x, operand(other)))


cdef object equality(Tensor x, other, bint is_same, bint negated):
    """With numbers, of the elements. With anything else, whether it `is_same` array, as nnabla has it."""
    if not isinstance(other, Tensor) and (isinstance(other, np.ndarray) or is_number(other)):
        return compared(x, other, "not_equal" if negated else "equal")
    return is_same != negated


cdef Tensor as_condition(Tensor result):
    result._is_condition = True
    return result


cdef object moved(Tensor x, Tensor result):
    """Elements of a condition are a condition too."""
    result._is_condition = x._is_condition
    return result


cdef object logical(Tensor x, other, str function):
    if not (isinstance(other, Tensor) and provided.is_boolean(x) and provided.is_boolean(other)):
        return NotImplemented
    return as_condition(getattr(provided.functions, function)(x, other))


class ReplaceableProperty:
    """A read-only property that leaves its name free for the instances of a subclass to assign to."""

    def __init__(self, getter):
        self.getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance, owner):
        return self if instance is None else self.getter(instance)


def _init_subclass(cls, **keywords):
    super(Tensor, cls).__init_subclass__(**keywords)
    cpp.inherit_len(cls, Tensor)


cdef class Tensor:
    # True of the result of `<`, `any` and the like, which has its value's truth and indexes as a mask.
    cdef public bint _is_condition

    # NumPy's scalars and arrays then leave their operators to ours.
    __array_ufunc__ = None

    __init_subclass__ = classmethod(_init_subclass)  # Cython allows no def of this name.

    def __array_function__(self, function, types, arguments, keywords):
        return provided.numpy_function(function, arguments, keywords)

    def __array__(self, dtype=None, copy=None):
        return provided.numpy_array(self, dtype, copy)

    cdef cpp.Shape* sizes(self) except NULL:
        raise TypeError("only Variable and NdArray can be made")

    @property
    def shape(self):
        """The size of each axis, as a tuple."""
        shape = tuple(from_integers(self.sizes()[0]))
        return captured_shape(self, shape) if active_captures else shape

    @property
    def ndim(self):
        """The number of axes."""
        return self.sizes().size()

    @property
    def size(self):
        """The number of elements."""
        return self.size_from_axis(0) if active_captures else self.sizes().count()

    def size_from_axis(self, axis=-1):
        """The number of elements from ``axis`` on. A negative axis stands for all of them."""
        size = 1
        for length in self.shape[max(as_integer(axis, "axis"), 0):]:
            size *= length
        return size

    def __len__(self):
        if self.sizes().size() == 0:
            raise TypeError(f"a {type(self).__name__} without axes has no len()")
        return self.shape[0]

    def __bool__(self):
        return provided.truth(self) if self._is_condition else True

    def __lt__(self, other):
        return compared(self, other, "less")

    def __le__(self, other):
        return compared(self, other, "less_equal")

    def __gt__(self, other):
        return compared(self, other, "greater")

    def __ge__(self, other):
        return compared(self, other, "greater_equal")

    def __and__(self, other):
        return logical(self, other, "logical_and")

    def __or__(self, other):
        return logical(self, other, "logical_or")

    def __xor__(self, other):
        return logical(self, other, "logical_xor")

    def __invert__(self):
        if not provided.is_boolean(self):
            raise TypeError("~ takes only the result of a comparison. For other values, use F.logical_not.")
        return as_condition(provided.functions.logical_not(self))

    def __format__(self, spec):
        return format(Tensor.item(self), spec) if spec else str(self)

    def __abs__(self):
        return provided.functions.abs(self)

    def __pos__(self):
        return self

    def __neg__(self):
        return MUL_SCALAR.call((self,), (-1.0, False))

    def __add__(self, other):
        return with_either(ADD2, ADD_SCALAR, self, other)

    def __radd__(self, other):
        return with_either(ADD2, ADD_SCALAR, self, other)

    def __sub__(self, other):
        return with_either(SUB2, ADD_SCALAR, self, other if isinstance(other, Tensor) else -operand(other))

    def __rsub__(self, other):
        return R_SUB_SCALAR.call((self,), (operand(other),))

    def __mul__(self, other):
        return with_either(MUL2, MUL_SCALAR, self, other)

    def __rmul__(self, other):
        return with_either(MUL2, MUL_SCALAR, self, other)

    def __truediv__(self, other):
        if isinstance(other, Tensor):
            return DIV2.call((self, other), (False,))
        divisor = operand(other)
        # NumPy's zero gives infinity, and Python's raises.
        is_numpy = isinstance(other, (np.generic, np.ndarray))
        quotient = self * (np.reciprocal(divisor) if is_numpy else 1 / divisor)
        if isinstance(quotient, Variable) and (function := quotient.parent) is not None:
            if not isinstance(other, Symbolic):  # nbla/graph/marks.py has the tag.
                function.tags["divisor"] = int(other) if isinstance(other, numbers.Integral) else divisor
        return quotient

    def __rtruediv__(self, other):
        return R_DIV_SCALAR.call((self,), (operand(other),))

    def __pow__(self, other, modulo):
        return with_either(POW2, POW_SCALAR, self, other)

    def __rpow__(self, other, modulo):
        return R_POW_SCALAR.call((self,), (operand(other),))

    def __matmul__(self, other):
        return provided.matmul(self, other)

    def __rmatmul__(self, other):
        return provided.matmul(other, self)

    def __getitem__(self, key):
        return moved(self, provided.get_item(self, key))

    def __setitem__(self, key, value):
        provided.set_item(self, key, value)

    @ReplaceableProperty
    def T(self):
        """The axes in reverse order."""
        return Tensor.transpose(self)

    def transpose(self, *axes):
        """Permute the axes, given one by one or as a sequence; by default, reverse them."""
        order = axes[0] if len(axes) == 1 and np.iterable(axes[0]) else axes or range(self.ndim)[::-1]
        return moved(self, provided.functions.transpose(self, order))

    def astype(self, dtype):
        """The elements as ``dtype``; see `nbla.functions.cast`."""
        result = provided.functions.cast(self, dtype)
        return as_condition(result) if result.dtype == np.bool_ else result

    def item(self):
        """The only element, as a Python number. Raises if it has not been computed."""
        return provided.item(self)

    def abs(self):
        """The absolute values."""
        return provided.functions.abs(self)

    def sum(self, axis=None, *, keepdims=False):
        """The sum over ``axis``, by default all axes. With ``keepdims`` they stay, with size 1."""
        return provided.functions.sum(self, axis, keepdims)

    def mean(self, axis=None, *, keepdims=False):
        """The mean, with the arguments of `sum`."""
        return provided.functions.mean(self, axis, keepdims)

    def prod(self, axis=None, *, keepdims=False):
        """The product, with the arguments of `sum`."""
        return provided.functions.prod(self, axis, keepdims)

    def max(self, axis=None, *, keepdims=False):
        """The largest element, with the arguments of `sum`."""
        return provided.functions.max(self, axis, keepdims)

    def min(self, axis=None, *, keepdims=False):
        """The smallest element, with the arguments of `sum`."""
        return provided.functions.min(self, axis, keepdims)

    def argmax(self, axis=None, *, keepdims=False):
        """The position of the first largest element; see `nbla.functions.argmax`."""
        return provided.functions.argmax(self, axis, keepdims)

    def argmin(self, axis=None, *, keepdims=False):
        """The position of the first smallest element; see `nbla.functions.argmax`."""
        return provided.functions.argmin(self, axis, keepdims)

    def var(self, axis=None, *, ddof=0, keepdims=False):
        """The variance: the sum of the squared deviations, over their number less ``ddof``."""
        return provided.variance(self, axis, ddof, keepdims)

    def std(self, axis=None, *, ddof=0, keepdims=False):
        """The square root of `var`."""
        return provided.variance(self, axis, ddof, keepdims) ** 0.5

    def any(self, axis=None, *, keepdims=False):
        """1 where some element is not zero, and else 0, with the arguments of `sum`."""
        functions = provided.functions
        return functions.sum(functions.not_equal_scalar(self, 0), axis, keepdims) > 0

    def all(self, axis=None, *, keepdims=False):
        """1 where no element is zero, and else 0, with the arguments of `sum`."""
        functions = provided.functions
        return functions.sum(functions.equal_scalar(self, 0), axis, keepdims) < 1


# Programs tell a variable from a list of them by this attribute, or by `collections.abc.Sized`.
cpp.remove_len_attribute(Tensor)
