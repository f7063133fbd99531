# Writing and running .nbla models. nbla.deploy is their public face.


cdef vector[cpp.NamedVariable] to_named_variables(variables, str what) except *:
    cdef vector[cpp.NamedVariable] result
    cdef cpp.Variables values = to_variables(variables.values(), what)
    for i, name in enumerate(variables):
        if not isinstance(name, str) or "\0" in name:
            raise TypeError(f"the names of the {what} must be plain strings, got {name!r}")
        result.push_back(cpp.NamedVariable(name, values[i]))
    return result


cdef list from_ports(vector[cpp.Port] ports):
    return [
        (ports[i].name, from_dtype(ports[i].dtype), tuple(from_integers(ports[i].shape)))
        for i in range(ports.size())
    ]


cdef cpp.View view_of(array) except *:
    """The caller keeps the array alive."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    cdef void* memory = buffer.buf
    PyBuffer_Release(&buffer)
    return cpp.View(cpp.Layout.dense(to_shape(array.shape)), to_dtype(array.dtype), memory)


cdef class ModelDraft:
    cdef cpp.Draft draft

    def add(self, int64_t batch_size, inputs, outputs):
        self.draft.add(
            batch_size, to_named_variables(inputs, "inputs"), to_named_variables(outputs, "outputs"))

    def free_batch_size(self):
        self.draft.free_batch_size()

    def pieces(self):
        """The file, as buffers to write one after another."""
        cdef cpp.DraftContents contents = self.draft.contents()
        cdef Memory memory
        pieces = [memoryview(<bytes>contents.head)]
        for i in range(contents.arrays.size()):
            memory = Memory.__new__(Memory, UNFILLED)
            memory.tensor = contents.arrays[i]
            pieces.append(memoryview(memory))
        return pieces


def model_trailer(int64_t model_bytes):
    return <bytes>cpp.encode_trailer(model_bytes)


cdef class ModelSession:
    cdef unique_ptr[cpp.Session] session
    cdef bytes content  # which the session reads from

    def __cinit__(self, bytes path, str name not None, bytes content):
        self.content = content
        if content is None:
            self.session.reset(new cpp.Session(<string>path, <string>name))
        else:
            self.session.reset(new cpp.Session(<const char*>content, <size_t>len(content)))

    def ports(self):
        return (from_ports(deref(self.session).description().inputs),
                from_ports(deref(self.session).description().outputs))

    def run(self, list arrays not None):
        """The arrays are contiguous, aligned and in native byte order. One call at a time."""
        cdef vector[cpp.View] inputs, results
        for array in arrays:
            inputs.push_back(view_of(array))
        results = deref(self.session).run(inputs)
        outputs = []
        for i in range(results.size()):
            outputs.append(np.empty(from_integers(results[i].shape), from_dtype(results[i].dtype)))
            cpp.copy(results[i], view_of(outputs[-1]))
        return outputs
