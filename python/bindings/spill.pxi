# Weights that take memory only while they are being read. src/cpp/core/spill.hpp has the design.

LEAST_SPILLED_BYTES = cpp.least_spilled_bytes


def spilled_array(shape, dtype, pieces):
    """A read-only array of the bytes in ``pieces``, which NdArrays take without a copy.

    None if it is too small to be spilled, or no disk has room for it.
    """
    cdef cpp.Shape sizes = to_shape(shape)
    cdef cpp.DType element_type = to_dtype(dtype)
    cdef unique_ptr[cpp.SpillFile] file
    cdef bytes piece
    file.reset(new cpp.SpillFile(sizes.count() * cpp.size_of(element_type)))
    if not deref(file).is_open():
        return None
    for piece in pieces:
        if not deref(file).append(cpp.Bytes(<const char*>piece, len(piece))):
            return None
    cdef Memory memory = Memory.__new__(Memory, UNFILLED)
    memory.tensor = deref(file).map(sizes, element_type)
    return memory.as_numpy() if cpp.is_spilled(memory.tensor.storage) else None


def spill(NdArray array not None):
    """Take an array out of memory until it is read, if it can be."""
    cpp.spill(deref(array.array).read(deref(array.array).dtype()))


def is_spilled(NdArray array not None):
    cdef cpp.Tensor tensor = deref(array.array).read(deref(array.array).dtype())
    return cpp.is_spilled(tensor.storage)


cdef Memory spilled_memory_of(values):
    """The spilled memory that a NumPy array shows whole and as it is, or None."""
    owner = values.base
    if not isinstance(owner, Memory) or not cpp.is_spilled((<Memory>owner).tensor.storage):
        return None
    whole = (<Memory>owner).as_numpy()
    return owner if values.__array_interface__ == whole.__array_interface__ else None
