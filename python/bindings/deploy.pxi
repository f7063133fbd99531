# Writing and running .nbla models. nbla.deploy is their public face.


cdef vector[cpp.NamedVariable] to_named_variables(variables, str what) except *:
    cdef vector[cpp.NamedVariable] result
    cdef cpp.Variables values = to_variables(variables.values(), what)
    for i, name in enumerate(variables):
        if not isinstance(name, str) or "\0" in name:
            raise TypeError(f"the names of the {what} must be plain strings, got {name!r}")
        result.push_back(cpp.NamedVariable(name, values[i]))
    return result


cdef list from_ports(const cpp.ModelGraph& graph, vector[cpp.Port] ports):
    """A free size is its name, and one that only a run tells is None."""
    open_sizes = {-2 - k: graph.free_sizes[k].name for k in range(<int>graph.free_sizes.size())} | {-1: None}
    shapes = [from_integers(ports[i].shape) for i in range(ports.size())]
    return [
        (ports[i].name, from_dtype(ports[i].dtype), tuple([open_sizes.get(size, size) for size in shapes[i]]))
        for i in range(ports.size())
    ]


cdef vector[cpp.SizedNumber] to_sized_numbers(numbers) except *:
    cdef vector[cpp.SizedNumber] result
    for argument, element, term in numbers:
        result.push_back(cpp.SizedNumber(argument, element, term))
    return result


cdef cpp.View view_of(array) except *:
    """The caller keeps the array alive."""
    cdef Py_buffer buffer
    cdef cpp.Layout layout
    cdef int axis
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef void* memory = buffer.buf
    for axis in range(buffer.ndim):
        layout.shape.push_back(buffer.shape[axis])
        layout.strides.push_back(buffer.strides[axis] // max(buffer.itemsize, 1))
    PyBuffer_Release(&buffer)
    return cpp.View(layout, to_dtype(array.dtype), memory)


cdef object result_as_numpy(cpp.Tensor& result):
    """The result is dense in some order of its axes. State that grows in place is read-only."""
    cdef Memory memory = Memory.__new__(Memory, UNFILLED)
    cdef int64_t element_bytes = cpp.size_of(result.dtype)
    memory.tensor = result
    memory.is_sole_owner = not cpp.is_growing_state(result.bytes())
    if result.is_contiguous():
        return memory.as_numpy()
    strides = [stride * element_bytes for stride in from_integers(result.strides)]
    return np.ndarray(from_integers(result.shape), from_dtype(result.dtype), memory, 0, strides)


cdef class ModelCapture:
    """A model graph in the making. nbla/graph/variants.py drives it."""

    cdef cpp.Capture capture
    cdef dict numbers_in_shapes

    def __init__(self, free_sizes, bint takes_anything=False):
        self.capture.takes_anything = takes_anything
        self.capture.graph.free_sizes.resize(len(free_sizes))
        self.numbers_in_shapes = {None: -1}
        for k, name in enumerate(free_sizes):
            self.capture.graph.free_sizes[k].name = name
            self.numbers_in_shapes[name] = -2 - k

    def add_variant(self, inputs, outputs, terms, reasons, measured, sized_arguments, sized_leaves):
        """The arguments are the fields of CapturedProgram."""
        cdef cpp.CapturedProgram program
        program.inputs = to_named_variables(inputs, "inputs")
        program.outputs = to_named_variables(outputs, "outputs")
        for operation, first, second, third in terms:
            program.terms.push_back(cpp.Term(<cpp.Operation><int>operation, first, second, third))
        program.reasons = reasons
        for variable in measured:
            program.measured.push_back((<Variable?>variable).variable)
        for function, numbers in sized_arguments.items():
            program.sized_arguments[(<Function?>function).node.get()] = to_sized_numbers(numbers)
        for array, numbers in sized_leaves.items():
            program.sized_leaves[(<NdArray?>array).array.get()] = to_sized_numbers(numbers)
        self.capture.add_variant(program)

    cdef cpp.Shape to_port_shape(self, shape) except *:
        return to_shape([self.numbers_in_shapes.get(size, size) for size in shape])

    def declare_inputs(self, shapes):
        for i in range(self.capture.graph.inputs.size()):
            self.capture.graph.inputs[i].shape = self.to_port_shape(shapes[i])

    def declare_input_dtypes(self, dtypes):
        for i in range(self.capture.graph.inputs.size()):
            self.capture.graph.inputs[i].dtype = to_dtype(dtypes[i])

    def declare_examples(self, sizes):
        for i in range(self.capture.graph.free_sizes.size()):
            self.capture.graph.free_sizes[i].example = sizes[i]

    def try_sizes(self, int variant, vector[int64_t] sizes):
        """The number of the reason for which a guard refuses them, or else the shapes of the outputs."""
        cdef cpp.Trial trial = self.capture.try_sizes(variant, sizes)
        if trial.reason >= 0:
            return trial.reason
        return [tuple(from_integers(trial.shapes[i])) for i in range(trial.shapes.size())]

    def roundable_weights(self):
        """The fields of each RoundableWeight, but for its precision."""
        cdef vector[cpp.RoundableWeight] found
        found = cpp.roundable_weights(self.capture.graph, self.capture.arrays)
        return [(weight.array, weight.elements, weight.axis, weight.key) for weight in found]

    def rounded(self, weights, bint stores, bint keeps_groups, bint narrows_caches):
        """A copy. Each weight is one of `roundable_weights`, followed by the number of its precision."""
        cdef vector[cpp.RoundableWeight] chosen
        for array, elements, axis, key, precision in weights:
            chosen.push_back(cpp.RoundableWeight(array, elements, axis, key, <cpp.Precision><int>precision))
        cdef ModelCapture result = ModelCapture(())
        result.numbers_in_shapes = self.numbers_in_shapes
        result.capture.graph = self.capture.graph
        result.capture.arrays = self.capture.arrays
        cpp.round_weights(result.capture.graph, result.capture.arrays, chosen, stores, keeps_groups)
        if narrows_caches:
            cpp.narrow_caches(result.capture.graph)
        return result

    def session(self):
        """Runs the model from the arrays that were captured, with no file between."""
        for i in range(self.capture.graph.outputs.size()):
            rank = self.capture.graph.outputs[i].shape.size()
            self.capture.graph.outputs[i].shape = self.to_port_shape([None] * rank)
        for i in range(self.capture.arrays.size()):
            cpp.spill(self.capture.arrays[i])
        cdef shared_ptr[const cpp.CompiledModel] model
        model.reset(new cpp.CompiledModel(self.capture.graph, self.capture.arrays))
        return ModelSession.of(new cpp.Session(model))

    def pieces(self, output_shapes):
        """The file, as buffers to write one after another."""
        for i in range(self.capture.graph.outputs.size()):
            self.capture.graph.outputs[i].shape = self.to_port_shape(output_shapes[i])
        cpp.store_levels(self.capture.graph, self.capture.arrays)
        cdef cpp.FileContents contents = cpp.encode(self.capture.graph, self.capture.arrays)
        cdef Memory memory
        pieces = [memoryview(<bytes>contents.head)]
        for i in range(contents.arrays.size()):
            memory = Memory.__new__(Memory, UNFILLED)
            memory.tensor = contents.arrays[i]
            pieces += [memoryview(bytes(-pieces[-1].nbytes % cpp.array_alignment)), memoryview(memory)]
        return pieces


def model_trailer(int64_t model_bytes):
    return <bytes>cpp.encode_trailer(model_bytes)


def versions_of(variables):
    """Numbers that stay the same while the variables' data does. None if a live view could change it."""
    cdef cpp.SyncedArray* buffer
    versions = []
    for variable in variables:
        buffer = deref((<NdArray?>variable.data).array).buffer().get()
        if buffer.exposed_to_writes():
            return None
        versions.append(buffer.written_at())
    return versions


cdef vector[cpp.View] views_of(list arrays) except *:
    cdef vector[cpp.View] views
    for array in arrays:
        views.push_back(view_of(array))
    return views


cdef class ModelSession:
    """Runs a compiled model. Threads may share it: each call borrows a C++ session that is idle.

    The arrays that its methods take are aligned and in native byte order.
    """

    cdef shared_ptr[const cpp.CompiledModel] model
    cdef vector[shared_ptr[cpp.Session]] idle  # changed only under the GIL

    def __cinit__(self, key=None):
        if key is not UNFILLED:
            raise TypeError("a ModelSession comes from a file, from bytes or from a ModelCapture")

    @staticmethod
    cdef ModelSession of(cpp.Session* first):
        cdef ModelSession result = ModelSession.__new__(ModelSession, UNFILLED)
        result.idle.push_back(shared_ptr[cpp.Session](first))
        result.model = first.model()
        first.grow_state_in_place()
        return result

    @staticmethod
    def from_file(bytes path not None, str name not None):
        return ModelSession.of(new cpp.Session(<string>path, <string>name))

    @staticmethod
    def from_bytes(bytes content not None):
        cdef size_t size = len(content)
        return ModelSession.of(new cpp.Session(<const char*>content, size))

    cdef shared_ptr[cpp.Session] borrow(self) except *:
        cdef shared_ptr[cpp.Session] session
        if self.idle.empty():
            session.reset(new cpp.Session(self.model))
            deref(session).grow_state_in_place()
            return session
        session = self.idle.back()
        self.idle.pop_back()
        return session

    def ports(self):
        cdef const cpp.ModelGraph* graph = &deref(self.model).graph()
        return from_ports(graph[0], graph.inputs), from_ports(graph[0], graph.outputs)

    def has_plan_for(self, list arrays not None):
        cdef vector[cpp.View] inputs = views_of(arrays)
        return not self.idle.empty() and deref(self.idle.back()).has_plan_for(inputs)

    def run(self, list arrays not None, bint may_refuse=False):
        """With ``may_refuse``, shapes that the model does not take give None instead of an error."""
        cdef vector[cpp.View] inputs = views_of(arrays)
        cdef vector[cpp.Tensor] results
        cdef shared_ptr[cpp.Session] session = self.borrow()
        try:
            if may_refuse and not deref(session).try_to_plan(inputs):
                return None
            deref(session).run(inputs)
            results = deref(session).take_results()
        finally:
            self.idle.push_back(session)
        return [result_as_numpy(results[i]) for i in range(results.size())]
