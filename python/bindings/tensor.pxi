# What Variable and NdArray have in common: their shape, operators and indexing.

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


cdef class Tensor:
    # NumPy's scalars and arrays then leave their operators to ours.
    __array_ufunc__ = None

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

    def __bool__(self):
        return True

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
        return provided.get_item(self, key)

    def __setitem__(self, key, value):
        provided.set_item(self, key, value)
