# NdArray, and its exchange with NumPy.


# Passed to __new__ by the functions that go on to fill in the object.
cdef object UNFILLED = object()


cdef bint overrides(cls, base, str method) except -1:
    return cls is not base and getattr(cls, method) is not getattr(base, method)


cdef class Memory:
    """Keeps the elements of a NumPy array alive. A writable one also keeps them in place."""

    cdef cpp.Tensor tensor
    cdef unique_ptr[cpp.Exposure] exposure
    cdef bint is_sole_owner  # of the tensor, which may then be written too

    def __cinit__(self, key=None):
        if key is not UNFILLED:
            raise TypeError("a Memory comes from an NdArray")

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        cdef Py_ssize_t size = self.tensor.shape.count() * cpp.size_of(self.tensor.dtype)
        cdef bint is_read_only = self.exposure.get() == NULL and not self.is_sole_owner
        PyBuffer_FillInfo(buffer, self, self.tensor.bytes(), size, is_read_only, flags)

    cdef object as_numpy(self):
        return np.ndarray(from_integers(self.tensor.shape), from_dtype(self.tensor.dtype), self)


cdef object live_view(shared_ptr[cpp.NdArray] array, cpp.DType dtype):
    cdef Memory memory = Memory.__new__(Memory, UNFILLED)
    cpp.synchronize(deref(array).buffer().get().device())
    memory.exposure = deref(array).expose(dtype)
    memory.tensor = deref(memory.exposure).tensor()
    return memory.as_numpy()


cdef object snapshot(shared_ptr[cpp.NdArray] array, cpp.DType dtype):
    cdef Memory memory = Memory.__new__(Memory, UNFILLED)
    cpp.synchronize(deref(array).buffer().get().device())
    memory.tensor = deref(array).read(dtype)
    memory.tensor = memory.tensor.contiguous()
    memory.tensor = memory.tensor.stable()
    return memory.as_numpy()


cdef object to_numpy(value):
    if value is None or isinstance(value, Tensor):
        remedy = "" if value is None else " Its values are in Variable.d or NdArray.data."
        raise TypeError(f"expected a NumPy array or a number, got {type(value).__name__}.{remedy}")
    return np.asarray(value)


cdef object fitted(values, tuple shape):
    """NumPy's rule for assignment: leading axes of size 1 may go, and the rest broadcast."""
    source = values
    while source.ndim > len(shape) and source.shape[0] == 1:
        source = source[0]
    try:
        return np.broadcast_to(source, shape)
    except ValueError:
        message = f"an array of shape {values.shape} cannot be assigned to one of shape {shape}"
        raise ValueError(message) from None


cdef int fill(shared_ptr[cpp.NdArray] array, value) except -1:
    dtype = from_dtype(deref(array).dtype())
    # The lazy fill keeps a double, which would round these.
    if dtype.kind in "iu" and isinstance(value, numbers.Integral) and abs(int(value)) > 2**53:
        return write(array, np.array(value).astype(dtype))
    deref(array).fill(to_number(value, "value"))
    return 0


cdef int write(shared_ptr[cpp.NdArray] array, value) except -1:
    """A number fills the array. An array is copied, and brings its dtype."""
    cdef Py_buffer buffer
    cdef cpp.Tensor target
    if isinstance(value, REALS):
        if value == 0:
            deref(array).zero()
        else:
            fill(array, value)
        return 0
    values = to_numpy(value)
    cdef cpp.DType dtype = to_dtype(values.dtype)
    shape = tuple(from_integers(deref(array).shape()))
    if values.shape != shape:
        values = fitted(values, shape)
    cdef Memory spilled = spilled_memory_of(values)
    if spilled is not None and not deref(array).is_window():
        deref(array).assign(spilled.tensor)
        return 0
    flags = values.flags
    is_plain = flags.c_contiguous and flags.aligned and values.dtype.isnative
    # An exposed array may be the very memory of the values.
    if not is_plain or deref(array).buffer().get().exposed():
        values = np.array(values, from_dtype(dtype), order="C")
    PyObject_GetBuffer(values, &buffer, PyBUF_C_CONTIGUOUS)
    try:
        target = deref(array).overwrite(dtype)
        cpp.copy(cpp.View(cpp.Layout.dense(target.shape), dtype, buffer.buf), target)
    finally:
        PyBuffer_Release(&buffer)
    return 0


cdef shared_ptr[cpp.NdArray] copy_of(value) except *:
    values = to_numpy(value)
    cdef shared_ptr[cpp.NdArray] array = cpp.new_array(to_shape(values.shape))
    write(array, values)
    return array


cdef NdArray wrap_array(shared_ptr[cpp.NdArray] array):
    cdef NdArray wrapper = NdArray.__new__(NdArray, UNFILLED)
    wrapper.array = array
    return wrapper


cdef enum:
    DLPACK_CPU = 1
    DLPACK_CUDA = 2


cdef bint is_same_array(NdArray x, other) except -1:
    return isinstance(other, NdArray) and x.array == (<NdArray>other).array


cdef class NdArray(Tensor):
    """An array outside any graph. A function that is given one runs at once, and returns NdArrays.

    ``NdArray(2, 3)`` and ``NdArray((2, 3))`` make one that has a shape but no values yet.
    """

    cdef shared_ptr[cpp.NdArray] array
    cdef bint is_built  # by __new__
    cdef object __weakref__

    def __cinit__(self, *shape, **keywords):
        if shape and shape[0] is UNFILLED:
            return
        # A subclass gives the shape to __new__ or to __init__. No instance is ever without an array.
        self.is_built = bool(shape) and overrides(type(self), NdArray, "__new__")
        self.build(shape if self.is_built else ())

    def __init__(self, *shape, **keywords):
        if self.is_built and not (shape and overrides(type(self), NdArray, "__init__")):
            return
        if keywords:
            raise TypeError(f"NdArray() got an unexpected keyword argument {[*keywords][0]!r}")
        self.build(shape)

    cdef build(self, tuple shape):
        sizes = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
        self.array = cpp.new_array(to_shape(sizes))

    cdef cpp.Shape* sizes(self) except NULL:
        return <cpp.Shape*>&deref(self.array).shape()

    @staticmethod
    def from_numpy_array(nparr):
        """A copy of ``nparr``, with its dtype."""
        return wrap_array(copy_of(nparr))

    def __repr__(self):
        return f"<NdArray({self.shape}) at {id(self):#x}: {provided.contents_text(self)}>"

    def __reduce__(self):
        return provided.reduce_array(self)

    def _stand_for(self, NdArray other not None):
        """Make this Python object the array ``other``."""
        self.array = other.array

    @property
    def _state(self):
        """``"cleared"``, ``"deferred"`` to a plan, ``"unwritten"``, or else ``"stored"``."""
        cdef cpp.SyncedArray* buffer = deref(self.array).buffer().get()
        if buffer.cleared():
            return "cleared"
        if buffer.has_recipe():
            return "deferred"
        return "unwritten" if buffer.holds_nothing() and not buffer.zeroing() else "stored"

    def __eq__(self, other):
        return equality(self, other, is_same_array(self, other), negated=False)

    def __ne__(self, other):
        return equality(self, other, is_same_array(self, other), negated=True)

    def __hash__(self):
        return hash(<size_t>self.array.get())

    @property
    def strides(self):
        """In elements, of the array in logical order."""
        fix_shape(self)
        cdef cpp.Layout layout = cpp.Layout.dense(self.sizes()[0])
        return from_integers(layout.strides)

    @property
    def dtype(self):
        """The NumPy type of the elements."""
        return from_dtype(deref(self.array).dtype())

    @property
    def data(self):
        """A live, writable NumPy view. Assigning an array copies it and takes its dtype; a number fills."""
        fix_shape(self)
        return live_view(self.array, deref(self.array).dtype())

    @data.setter
    def data(self, value):
        write(self.array, value)

    def get_data(self, mode="rw", dtype=None):
        """The values as a NumPy array: read-only for ``"r"``, else as `cast` gives them."""
        if mode not in ("r", "w", "rw"):
            raise ValueError(f"mode must be 'r', 'w' or 'rw', got {mode!r}")
        fix_shape(self)
        cdef cpp.DType wanted = deref(self.array).dtype() if dtype is None else to_dtype(dtype)
        if mode == "r":
            return snapshot(self.array, wanted)
        if mode == "w" and self.clear_called:
            self.fill(0)
        return live_view(self.array, wanted)

    def cast(self, dtype, ctx=None):
        """Convert the array for good. With ``ctx``, move it to that device; without, return a live view."""
        if isinstance(ctx, Context) and uses_gpu(ctx):
            cpp.move_array(deref(self.array), to_dtype(dtype), deref(to_context(ctx).get()))
            return None
        view = live_view(self.array, to_dtype(dtype))
        # While a program is captured, the view would show a free size as a plain number.
        is_free = active_captures and any([isinstance(size, Symbolic) for size in self.shape])
        if ctx is not None or is_free:
            return None
        fix_shape(self)
        return view

    def data_ptr(self, dtype, ctx=None, write_only=False):
        """The address of the elements, as ``dtype``. It holds until the array is filled, cleared or cast."""
        if isinstance(ctx, Context) and uses_gpu(ctx):
            raise NotImplementedError("data_ptr: nbla gives out no addresses on a GPU. Pass a CPU context.")
        fix_shape(self)
        if write_only and self.clear_called:
            self.fill(0)
        cdef unique_ptr[cpp.Exposure] exposure = deref(self.array).expose(to_dtype(dtype))
        return <size_t>deref(exposure).expose_for_good()

    def __dlpack__(self, *, stream=None, **options):
        place = self.__dlpack_device__()
        if place[0] == DLPACK_CPU or tuple(options.get("dl_device") or place) != place:
            return self.data.__dlpack__(stream=stream, **options)
        if stream is not None and not (isinstance(stream, int) and (stream > 0 or stream == -1)):
            raise ValueError(f"__dlpack__: stream must be None, -1, 1, 2 or an address, got {stream!r}")
        fix_shape(self)
        return cpp.new_gpu_capsule(deref(self.array), stream or 1, options.get("copy") is True)

    def __dlpack_device__(self):
        number = cpp.gpu_number_of(deref(self.array))
        if number < 0:
            return DLPACK_CPU, 0
        return DLPACK_CUDA, number

    def zero(self):
        """Set every element to 0, lazily. Solvers skip a gradient that was zeroed and not touched since."""
        deref(self.array).zero()

    def fill(self, value):
        """Set every element to ``value``, lazily."""
        fill(self.array, value)

    def clear(self):
        """Let go of the values and their memory."""
        deref(self.array).clear()

    def _mark_missing(self, str reason not None):
        """Make every read fail with ``reason``, until the array is given values."""
        cpp.mark_missing(deref(deref(self.array).buffer()), reason.encode())

    @property
    def zeroing(self):
        """Whether it was zeroed, and has been neither written nor viewed since."""
        return deref(self.array).buffer().get().zeroing()

    @property
    def clear_called(self):
        """Whether its values were dropped, by `clear` or by the flags of a pass."""
        return deref(self.array).buffer().get().cleared()

    @property
    def modification_count(self):
        """A number that grows whenever the array is written to."""
        return deref(self.array).buffer().get().written_at()

    def copy_from(self, NdArray arr not None, use_current_context=True):
        """Take the values and the dtype of ``arr``, which must have the same size. Returns self."""
        if arr.size != self.size:
            raise RuntimeError(f"copy_from: arr must have the size of shape {self.shape}, got {arr.shape}")
        fix_shape(arr)
        cdef cpp.Device* device = deref(arr.array).buffer().get().device()
        deref(self.array).assign(deref(arr.array).read(deref(arr.array).dtype(), device))
        return self

    def view(self, shape):
        """The same memory under another shape."""
        fix_shape(self)
        return wrap_array(deref(self.array).view(to_shape(shape)))

    def reshape(self, *shape):
        """`nbla.functions.reshape`, with the sizes given one by one or as a sequence."""
        sizes = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
        return moved(self, RESHAPE.call((self,), (sizes, True)))

    def narrow(self, dim, start, length):
        """``length`` entries of axis 0 from ``start`` on, in the same memory."""
        fix_shape(self)
        dim, start, length = as_integers((dim, start, length), "narrow: (dim, start, length)")
        return wrap_array(deref(self.array).narrow(dim, start, length))

    def bool_fill(self, mask, value):
        """Write ``value`` wherever ``mask`` is true. Returns self."""
        return self.become(provided.bool_fill(self, mask, value))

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


def identity_of(NdArray array not None):
    """A number that two arrays have in common if they are the whole of one buffer, under whatever shapes."""
    if deref(array.array).is_window():
        return <size_t>array.array.get()
    return <size_t>deref(array.array).buffer().get()


def capsule_name(capsule):
    """None for any other kind of object."""
    if not PyCapsule_CheckExact(capsule):
        return None
    cdef const char* name = PyCapsule_GetName(capsule)
    return name if name else ""


def borrow(values, NdArray target=None, writable=False):
    """Make ``target``, or a new NdArray, the memory of a NumPy array; or a copy, if that is read-only."""
    if not (values.flags.c_contiguous and values.flags.aligned and values.dtype.isnative):
        raise ValueError(
            f"only contiguous, aligned memory can be shared, got shape {values.shape} with strides "
            f"{values.strides} in bytes. Make the array contiguous first."
        )
    if not (writable or values.flags.writeable):
        values = values.copy()
    cdef cpp.Shape shape = to_shape(values.shape)
    cdef size_t address = values.__array_interface__["data"][0]
    cdef cpp.Tensor tensor = cpp.borrowed_tensor(shape, to_dtype(values.dtype), <void*>address, values)
    return with_memory(target, tensor)


def gpu_stream(int number):
    return cpp.gpu_stream(number)


def is_gpu_capsule(capsule):
    return cpp.is_gpu_capsule(capsule)


def borrow_on_gpu(capsule, NdArray target=None):
    """As `borrow`, for a DLPack capsule over a GPU's memory."""
    return with_memory(target, cpp.borrow_gpu_capsule(capsule))


cdef NdArray with_memory(NdArray target, cpp.Tensor tensor):
    if target is None:
        target = NdArray()
    if not deref(target.array).shape() == tensor.shape or deref(target.array).is_window():
        target.array = cpp.new_array(tensor.shape)
    deref(target.array).buffer().get().borrow(tensor)
    return target
