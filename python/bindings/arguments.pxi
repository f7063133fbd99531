# Python values to and from shapes, dtypes and the arguments of ops and solvers.

cdef list DTYPES = [np.dtype(cpp.to_text(<cpp.DType>i)) for i in range(cpp.dtype_count)]
cdef dict DTYPE_NUMBERS = {dtype: i for i, dtype in enumerate(DTYPES)}
cdef tuple REALS = (numbers.Real, np.bool_)
cdef int LONGEST_LIST = 1 << 20  # of sizes or other arguments


cdef cpp.DType to_dtype(dtype) except *:
    number = DTYPE_NUMBERS.get(dtype)
    if number is None:
        number = DTYPE_NUMBERS.get(np.dtype(dtype).newbyteorder("="))
    if number is None:
        raise TypeError(f"an array must hold booleans, integers or floats of up to 64 bits, got {dtype}")
    return <cpp.DType><int>number


cdef object from_dtype(cpp.DType dtype):
    return DTYPES[<int>dtype]


cdef double to_real(value) except? -1:
    if type(value) is float or type(value) is int or isinstance(value, REALS):
        return value
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.item()
    if isinstance(value, (np.ndarray, np.generic)) or not hasattr(value, "__float__"):
        raise TypeError
    return float(value)


cdef int64_t to_integer(value) except? -1:
    """Programs pass floats as sizes, so those are truncated."""
    if type(value) is int:
        return value
    if isinstance(value, Symbolic):
        return int(value)
    if isinstance(value, numbers.Integral):
        return value.__index__()
    real = <object>to_real(value)  # so that Python converts it, and refuses NaN and what is too large
    return real.__trunc__()


cdef double to_number(value, str name) except? -1:
    try:
        return to_real(value)
    except TypeError:
        raise TypeError(f"{name} must be a number, got {type(value).__name__}") from None


cdef list to_list(items, str name):
    """A lone Variable or NdArray is refused: iterating over it would give copies of its rows."""
    if isinstance(items, Tensor):
        raise TypeError(f"{name} must be a list, got one {type(items).__name__}. Put it in brackets.")
    return list(items)


cpdef bint is_number(value) except -1:
    """Python's and NumPy's real numbers, and arrays without axes."""
    return isinstance(value, REALS) or (isinstance(value, np.ndarray) and value.ndim == 0)


cdef object one_or_many(values):
    if type(values) is tuple or type(values) is list:
        return values
    return (values,) if is_number(values) else values


cdef cpp.IntList to_integers(values) except *:
    cdef cpp.IntList result
    for value in values:
        if result.size() == LONGEST_LIST:
            raise OverflowError
        result.push_back(to_integer(value))
    return result


cdef cpp.Shape to_shape(sizes) except *:
    try:
        return cpp.Shape(to_integers(sizes))
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"a shape must be a sequence of integers, got {sizes!r}") from None


def as_integer(value, str name):
    """A size, a count or an axis as an int, by the rule for the arguments of ops."""
    try:
        return value.truncated() if isinstance(value, Symbolic) else to_integer(value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be an integer, got {value!r}") from None


def as_integers(values, str name):
    """Sizes or axes as a tuple of ints: from one number, or from any iterable, which is read once."""
    try:
        if active_captures:
            return tuple([as_integer(value, name) for value in one_or_many(values)])
        return tuple(from_integers(to_integers(one_or_many(values))))
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"{name} must be a sequence of integers, got {values!r}") from None


cdef list from_integers(const cpp.IntList& values):
    return [values[i] for i in range(values.size())]


cdef int push_argument(cpp.Arguments& arguments, cpp.ArgumentType kind, value) except -1:
    cdef cpp.FloatList reals
    if kind == cpp.ArgumentType.real:
        cpp.push_argument[double](arguments, to_real(value))
    elif kind == cpp.ArgumentType.integer:
        cpp.push_argument[int64_t](arguments, to_integer(value))
    elif kind == cpp.ArgumentType.boolean:
        cpp.push_argument[cpp_bool](arguments, value is True or (value is not None and to_real(value) != 0))
    elif kind == cpp.ArgumentType.integers:
        cpp.push_argument[cpp.IntList](arguments, to_integers(one_or_many(value)))
    elif kind == cpp.ArgumentType.reals:
        for item in value:
            if reals.size() == LONGEST_LIST:
                raise OverflowError
            reals.push_back(to_real(item))
        cpp.push_argument[cpp.FloatList](arguments, reals)
    else:
        if not isinstance(value, str):
            raise TypeError
        cpp.push_argument[string](arguments, str.__str__(value))  # It may be a subclass, as NumPy's is.
    return 0


# In the order of ArgumentType.
cdef tuple EXPECTED = (
    "True or False", "an integer", "a number", "a sequence of integers", "a sequence of numbers", "a string"
)


cdef cpp.Arguments to_arguments(const char* owner, cpp.ArgumentInfos fields, tuple values) except *:
    cdef cpp.Arguments arguments
    cdef int i
    if len(values) != <int>fields.size():
        raise TypeError(f"{owner} takes {fields.size()} arguments, got {len(values)}")
    for i in range(fields.size()):
        try:
            push_argument(arguments, fields[i].type, values[i])
        except (TypeError, ValueError, OverflowError):
            expected = EXPECTED[<int>fields[i].type]
            raise TypeError(f"{owner}: {fields[i].name} must be {expected}, got {values[i]!r}") from None
    return arguments


cdef object from_argument(cpp.ArgumentType kind, cpp.Argument& argument):
    cdef cpp.IntList integers
    cdef cpp.FloatList reals
    if kind == cpp.ArgumentType.real:
        return cpp.argument_as[double](argument)
    if kind == cpp.ArgumentType.integer:
        return cpp.argument_as[int64_t](argument)
    if kind == cpp.ArgumentType.boolean:
        return cpp.argument_as[cpp_bool](argument)
    if kind == cpp.ArgumentType.integers:
        integers = cpp.argument_as[cpp.IntList](argument)
        return from_integers(integers)
    if kind == cpp.ArgumentType.reals:
        reals = cpp.argument_as[cpp.FloatList](argument)
        return [reals[i] for i in range(reals.size())]
    return cpp.argument_as[string](argument)


cdef dict from_arguments(cpp.ArgumentInfos fields, cpp.Arguments arguments):
    return {fields[i].name: from_argument(fields[i].type, arguments[i]) for i in range(fields.size())}


cdef cpp.Flags to_flags(values) except *:
    cdef cpp.Flags flags
    for value in values:
        flags.push_back(bool(value))
    return flags


cdef list from_flags(cpp.Flags& flags):
    return [flags[i] for i in range(flags.size())]


cdef inline object held(shared_ptr[void]& data):
    return <object>data.get() if data.get() else None
