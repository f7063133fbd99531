# NdArray, and its exchange with NumPy.


cdef class Memory:
    """Keeps the elements of a NumPy array alive. A writable one also keeps them in place."""

    cdef cpp.Tensor tensor
    cdef unique_ptr[cpp.Exposure] exposure

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef Py_ssize_t size = self.tensor.shape.count() * cpp.size_of(self.tensor.dtype)
        PyBuffer_FillInfo(buffer, self, self.tensor.bytes(), size, self.exposure.get() == NULL, flags)

    cdef object as_numpy(self):
        return np.ndarray(from_integers(self.tensor.shape), from_dtype(self.tensor.dtype), self)


cdef object live_view(cpp.NdArray* array, cpp.DType dtype):
    cdef Memory memory = Memory.__new__(Memory)
    memory.exposure = array.expose(dtype)
    memory.tensor = deref(memory.exposure).tensor()
    return memory.as_numpy()


cdef object snapshot(cpp.NdArray* array, cpp.DType dtype):
    cdef Memory memory = Memory.__new__(Memory)
    memory.tensor = array.read(dtype)
    memory.tensor = memory.tensor.contiguous()
    memory.tensor = memory.tensor.stable()
    return memory.as_numpy()


cdef object fitted(values, tuple shape):
    """NumPy's rule for assignment: leading axes of size 1 may go, and the rest broadcast."""
    source = values
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source[0]
    try:
        return np.broadcast_to(source, shape)
    except ValueError:
        raise ValueError(f"an array of shape {values.shape} cannot be assigned to one of shape {shape}") from None


cdef int write(shared_ptr[cpp.NdArray] array, value) except -1:
    """A number fills the array. An array is copied, and brings its dtype."""
    cdef Py_buffer buffer
    cdef cpp.Tensor target
    if isinstance(value, REALS):
        if value == 0:
            deref(array).zero()
        else:
            deref(array).fill(value)
        return 0
    if isinstance(value, Tensor):
        raise TypeError("the values must be a NumPy array or a number. To copy from an NdArray, use copy_from.")
    values = np.asarray(value)
    cdef cpp.DType dtype = to_dtype(values.dtype)
    shape = tuple(from_integers(deref(array).shape()))
    if values.shape != shape:
        values = fitted(values, shape)
    flags = values.flags
    # An exposed array may be the very memory of the values.
    if not (flags.c_contiguous and flags.aligned and values.dtype.isnative) or deref(array).buffer().get().exposed():
        values = np.array(values, from_dtype(dtype), order="C")
    PyObject_GetBuffer(values, &buffer, PyBUF_C_CONTIGUOUS)
    try:
        target = deref(array).overwrite(dtype)
        cpp.copy(cpp.View(cpp.Layout.dense(target.shape), dtype, buffer.buf), target)
    finally:
        PyBuffer_Release(&buffer)
    return 0


cdef shared_ptr[cpp.NdArray] copy_of(value) except *:
    values = np.asarray(value)
    cdef shared_ptr[cpp.NdArray] array = cpp.new_array(to_shape(values.shape))
    write(array, values)
    return array


cdef object NO_SHAPE = object()


cdef NdArray wrap_array(shared_ptr[cpp.NdArray] array):
    cdef NdArray wrapper = NdArray.__new__(NdArray, NO_SHAPE)
    wrapper.array = array
    return wrapper


cdef class NdArray(Tensor):
    """An array outside any graph. A function that is given one runs at once, and returns NdArrays.

    ``NdArray(2, 3)`` and ``NdArray((2, 3))`` make one that has a shape but no values yet.
    """

    cdef shared_ptr[cpp.NdArray] array
    cdef object __weakref__

    def __cinit__(self, *shape, **keywords):
        # No instance is ever without an array, even if a subclass skips __init__.
        if not shape or shape[0] is not NO_SHAPE:
            self.array = cpp.new_array(cpp.Shape())

    def __init__(self, *shape):
        self.array = cpp.new_array(to_shape(shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape))

    cdef cpp.Shape* sizes(self) except NULL:
        return <cpp.Shape*>&deref(self.array).shape()

    @staticmethod
    def from_numpy_array(nparr):
        """A copy of ``nparr``, with its dtype."""
        return wrap_array(copy_of(nparr))

    def __repr__(self):
        return f"<NdArray({self.shape}) at {id(self):#x}>"

    def __eq__(self, other):
        return isinstance(other, NdArray) and self.array == (<NdArray>other).array

    def __hash__(self):
        return hash(<size_t>self.array.get())

    @property
    def strides(self):
        """In elements, of the array in logical order."""
        cdef cpp.Layout layout = cpp.Layout.dense(self.sizes()[0])
        return from_integers(layout.strides)

    @property
    def dtype(self):
        return from_dtype(deref(self.array).dtype())

    @property
    def data(self):
        """A live, writable NumPy view. Assigning an array copies it and takes its dtype; a number fills."""
        return live_view(self.array.get(), deref(self.array).dtype())

    @data.setter
    def data(self, value):
        write(self.array, value)

    def get_data(self, mode="rw", dtype=None):
        """The values as a NumPy array: read-only for ``"r"``; for ``"w"`` and ``"rw"`` as `cast` gives them."""
        if mode not in ("r", "w", "rw"):
            raise ValueError(f"mode must be 'r', 'w' or 'rw', got {mode!r}")
        cdef cpp.DType wanted = deref(self.array).dtype() if dtype is None else to_dtype(dtype)
        if mode == "r":
            return snapshot(self.array.get(), wanted)
        if mode == "w" and self.clear_called:
            self.fill(0)
        return live_view(self.array.get(), wanted)

    def cast(self, dtype, ctx=None):
        """Convert the array for good. Without ``ctx``, return a live NumPy view of it."""
        view = live_view(self.array.get(), to_dtype(dtype))
        return view if ctx is None else None

    def data_ptr(self, dtype, ctx=None, write_only=False):
        """The address of the elements, as ``dtype``. It holds until the array is filled, cleared or cast."""
        cdef unique_ptr[cpp.Exposure] exposure = deref(self.array).expose(to_dtype(dtype))
        return <size_t>deref(exposure).expose_for_good()

    def zero(self):
        """Set every element to 0, lazily. Solvers skip a gradient that was zeroed and not touched since."""
        deref(self.array).zero()

    def fill(self, value):
        """Set every element to ``value``, lazily."""
        deref(self.array).fill(operand(value))

    def clear(self):
        """Let go of the values and their memory."""
        deref(self.array).clear()

    @property
    def zeroing(self):
        return deref(self.array).buffer().get().zeroing()

    @property
    def clear_called(self):
        return deref(self.array).buffer().get().cleared()

    @property
    def modification_count(self):
        """A number that grows whenever the array is written to."""
        return deref(self.array).buffer().get().written_at()

    def copy_from(self, NdArray arr not None, use_current_context=True):
        """Take the values and the dtype of ``arr``, which must have the same size. Returns self."""
        if arr.size != self.size:
            raise RuntimeError(f"copy_from: arr must have the size of shape {self.shape}, got {arr.shape}")
        deref(self.array).assign(deref(arr.array).read(deref(arr.array).dtype()))
        return self

    def view(self, shape):
        """The same memory under another shape."""
        return wrap_array(deref(self.array).view(to_shape(shape)))

    def narrow(self, dim, start, length):
        """``length`` entries of axis 0 from ``start`` on, in the same memory."""
        return wrap_array(deref(self.array).narrow(dim, start, length))

    def bool_fill(self, mask, value):
        """A copy with ``value`` wherever ``mask`` is true."""
        return module("functions").bool_fill(self, mask, value)

    def masked_fill(self, mask, value):
        """The same as `bool_fill`."""
        return self.bool_fill(mask, value)

    cdef NdArray become(self, NdArray result):
        if result.shape != self.shape:
            raise RuntimeError(f"an array of shape {self.shape} cannot take a result of shape {result.shape}")
        return self.copy_from(result)

    def __iadd__(self, other):
        return self.become(self + other)

    def __isub__(self, other):
        return self.become(self - other)

    # As in nnabla, these write in place only if the operand is a number, and the power never does.
    def __imul__(self, other):
        return self * other if isinstance(other, Tensor) else self.become(self * other)

    def __itruediv__(self, other):
        return self / other if isinstance(other, Tensor) else self.become(self / other)

    def __ipow__(self, other):
        return self ** other
