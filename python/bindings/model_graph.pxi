# Model graphs as plain tuples, to be read only. nbla/graph/model_graph.py gives the fields their names.


cdef list from_operands(const vector[cpp.NodeOutput]& operands):
    return [
        None if operands[i].node < 0 else (operands[i].node, operands[i].output)
        for i in range(operands.size())
    ]


cdef list from_model_nodes(const vector[cpp.ModelNode]& nodes):
    cdef const cpp.ModelNode* node
    cdef cpp.SizedNumber number
    result = []
    for i in range(nodes.size()):
        node = &nodes[i]
        arguments = from_arguments(node.op.arguments, node.arguments)
        sized = []
        for k in range(node.sized.size()):
            number = node.sized[k]
            sized.append((list(arguments)[number.argument], number.element, number.term))
        result.append((node.op.class_name, arguments, from_operands(node.inputs), sized))
    return result


cdef list from_types(cpp.Types& types):
    return [(tuple(from_integers(types[i].shape)), from_dtype(types[i].dtype)) for i in range(types.size())]


cdef tuple from_fixed_graph(cpp.FixedGraph& graph):
    types = [from_types(graph.types[i]) for i in range(graph.types.size())]
    return from_model_nodes(graph.nodes), types, from_operands(graph.results)


cdef tuple from_variant(const cpp.Variant& variant):
    cdef cpp.Term term
    terms = []
    for i in range(variant.terms.size()):
        term = variant.terms[i]
        terms.append((<int>term.operation, term.first, term.second, term.third))
    reasons = [variant.reasons[i] for i in range(variant.reasons.size())]
    return from_model_nodes(variant.nodes), from_operands(variant.results), terms, reasons


def is_formula(OpType op not None, tuple arguments not None):
    """Whether the op is elementwise, so that its expansion holds for inputs of any shape."""
    cdef cpp.OpPtr made = op.make(arguments)
    return cpp.is_formula(made.get()[0])


def graph_of_op(OpType op not None, tuple arguments not None, inputs, bint expands):
    """The nodes of a call or of an expansion, for inputs that are each ``(shape, dtype)`` or None."""
    cdef cpp.OpPtr made = op.make(arguments)
    cdef vector[cpp.OptionalType] types
    cdef cpp.FixedGraph graph
    types.resize(len(inputs))
    for i, x in enumerate(inputs):
        if x is not None:
            types[i].is_given = True
            types[i].type.shape = to_shape(x[0])
            types[i].type.dtype = to_dtype(x[1])
    if expands:
        graph = cpp.graph_of_expansion(made, types)
    else:
        graph = cpp.graph_of_call(made, types)
    return from_fixed_graph(graph)


def origins_in(ModelCapture model not None, candidates):
    """For the nodes of the last variant, by number: the Function or NdArray that each was made from."""
    by_address = {}
    for candidate in candidates:
        if isinstance(candidate, Function):
            by_address[<size_t>(<Function>candidate).node.get()] = candidate
        else:
            by_address[<size_t>(<NdArray?>candidate).array.get()] = candidate
    addresses = [<size_t>model.capture.origins[i] for i in range(model.capture.origins.size())]
    return {node: by_address[address] for node, address in enumerate(addresses) if address in by_address}


cdef class ModelContents:
    """What a ModelCapture holds by now, or what a ModelSession runs."""

    cdef shared_ptr[const cpp.CompiledModel] model
    cdef object source  # A session may own the bytes that the model reads.

    def __cinit__(self, source not None):
        cdef cpp.Capture* capture
        if isinstance(source, ModelCapture):
            capture = &(<ModelCapture>source).capture
            self.model.reset(new cpp.CompiledModel(capture.graph, capture.arrays))
        else:
            self.model = (<ModelSession?>source).model
        self.source = source

    def free_sizes(self):
        cdef const cpp.ModelGraph* graph = &deref(self.model).graph()
        return {graph.free_sizes[k].name: graph.free_sizes[k].example for k in range(graph.free_sizes.size())}

    def ports(self):
        cdef const cpp.ModelGraph* graph = &deref(self.model).graph()
        return from_ports(graph[0], graph.inputs), from_ports(graph[0], graph.outputs)

    def variants(self):
        cdef const cpp.ModelGraph* graph = &deref(self.model).graph()
        return [from_variant(graph.variants[i]) for i in range(graph.variants.size())]

    def array(self, size_t index):
        if index >= deref(self.model).graph().arrays.size():
            raise IndexError(f"the model has no array {index}")
        cdef Memory memory = Memory.__new__(Memory, UNFILLED)
        memory.tensor = deref(self.model).array(index)
        return memory.as_numpy()

    def at_sizes(self, int variant, vector[int64_t] sizes):
        cdef cpp.FixedGraph graph = cpp.graph_at_sizes(deref(self.model).graph(), variant, sizes)
        return from_fixed_graph(graph)


def numbered_dtype(size_t number):
    """The dtype that an argument names by its number."""
    return DTYPES[number]
