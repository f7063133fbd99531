# Function, and the calls that come back from the core into Python.


class Info:
    """What a function is: its ``type_name``, its ``args`` and its ``tags``."""

    def __init__(self, type_name="", args=None, tags=None):
        self.type_name = type_name
        self.args = {} if args is None else args
        self.tags = {} if tags is None else tags


cdef Function wrap_op(cpp.OpPtr op, cpp.ContextPtr context):
    cdef Function function = Function.__new__(Function, NO_SHAPE)
    function.op = op
    function.built_under = context
    return function


cdef Function wrap_node(shared_ptr[cpp.CgFunction] node):
    cdef Function function = wrap_op(deref(node).op(), deref(node).context())
    function.node = node
    return function


cdef bint has_operands(cpp.CgFunction* node, list inputs, list outputs) except -1:
    cdef int i
    if node == NULL or len(outputs) != node.visible_outputs():
        return False
    for i in range(node.visible_outputs()):
        if not isinstance(outputs[i], Variable) or (<Variable>outputs[i]).slot() != node.output_slot(i).get():
            return False
    connected = [<size_t>node.connected_input(i).get() for i in range(node.visible_inputs())]
    given = [<size_t>(<Variable?>x).variable.get() for x in inputs if x is not None]
    return given == [address for address in connected if address]


cdef class Function:
    """An op with its arguments: a node of a graph, as `Variable.parent` gives it, or one not yet connected."""

    cdef cpp.OpPtr op
    cdef cpp.ContextPtr built_under
    cdef shared_ptr[cpp.CgFunction] node
    cdef shared_ptr[cpp.CgFunction] detached  # for the last variables that setup, forward or backward was given
    cdef dict own_tags

    def __cinit__(self, key=None):
        if key is not NO_SHAPE:
            raise TypeError("a Function comes from Variable.parent, or from a factory in nnabla.function")

    def __repr__(self):
        return self.name

    cdef size_t identity(self) noexcept:
        return <size_t>self.node.get() if self.node.get() else <size_t>self.op.get()

    def __eq__(self, other):
        return isinstance(other, Function) and self.identity() == (<Function>other).identity()

    def __hash__(self):
        return hash(self.identity())

    cdef cpp.CgFunction* connected(self) except NULL:
        if self.node.get():
            return self.node.get()
        if self.detached.get():
            return self.detached.get()
        raise RuntimeError(f"{self.name} has no inputs or outputs yet")

    @property
    def name(self):
        return self.op.get().info().class_name

    @property
    def arguments(self):
        """Every argument by name, defaults included."""
        implementation = <object>cpp.python_function_of(self.op.get()[0])
        if implementation is not None:
            return dict(getattr(implementation, "args", {}))
        return from_arguments(self.op.get().info().arguments, self.op.get().arguments())

    @property
    def args(self):
        return self.arguments

    @property
    def info(self):
        return Info(self.op.get().label(), self.arguments, self.tags)

    @property
    def tags(self):
        """A dictionary for the program's own use."""
        tags = held(deref(self.node).host_data) if self.node.get() else self.own_tags
        if tags is None:
            self.tags = tags = {}
        return tags

    @tags.setter
    def tags(self, dict tags not None):
        self.own_tags = tags
        if self.node.get():
            deref(self.node).host_data = cpp.hold(tags)

    @property
    def context(self):
        return from_context(self.built_under)

    @property
    def all_inputs(self):
        """As `inputs`, with None for each optional one that is absent."""
        cdef cpp.CgFunction* node = self.connected()
        return [
            wrap_variable(node.connected_input(i)) if node.connected_input(i).get() else None
            for i in range(node.visible_inputs())
        ]

    @property
    def inputs(self):
        return [x for x in self.all_inputs if x is not None]

    @property
    def outputs(self):
        cdef cpp.CgFunction* node = self.connected()
        return [wrap_variable(node.output(i)) for i in range(node.visible_outputs())]

    @property
    def need_grad(self):
        return self.connected().need_grad()

    @property
    def rank(self):
        return self.connected().rank()

    def min_outputs(self):
        return self.connected().visible_outputs() if self.node.get() or self.detached.get() else 1

    cdef cpp.Reads reads_for(self, int i) except *:
        return self.connected().reads(to_flags([j == i for j in range(self.connected().input_count())]))

    def grad_depends_input_data(self, int i, int j):
        """Whether the gradient of input ``i`` reads input ``j``."""
        return self.reads_for(i).has_input(max(j, 0))

    def grad_depends_output_data(self, int i, int o):
        """Whether the gradient of input ``i`` reads output ``o``."""
        return self.reads_for(i).has_output(max(o, 0))

    def set_active_input_mask(self, mask):
        """Leave out the inputs of AddN or MulN whose entry is false. What only they need is not computed."""
        self.connected().set_active_inputs(to_flags(mask))

    def __call__(self, *inputs, n_outputs=-1, outputs=None, auto_forward=None):
        """Apply the same op, with the same arguments, to other inputs."""
        cdef bint before = cpp.settings().auto_forward
        cpp.settings().auto_forward = before if auto_forward is None else bool(auto_forward)
        try:
            return call_op(self.op, self.built_under, inputs, n_outputs, outputs)
        finally:
            cpp.settings().auto_forward = before

    cdef shared_ptr[cpp.CgFunction] node_for(self, inputs, outputs) except *:
        cdef cpp.Variables operands
        inputs, outputs = list(inputs), list(outputs)
        if has_operands(self.node.get(), inputs, outputs):
            return self.node
        if not has_operands(self.detached.get(), inputs, outputs):
            for x in inputs:
                operands.push_back(shared_ptr[cpp.CgVariable]() if x is None else (<Variable?>x).variable)
            self.detached = cpp.CgFunction.detached(
                self.op, operands, to_variables(outputs, "outputs"), self.built_under)
        return self.detached

    def setup(self, inputs, outputs):
        """Check ``inputs``, and give ``outputs`` their shapes."""
        self.node_for(inputs, outputs).get().refresh()

    def forward(self, inputs, outputs):
        """Compute ``outputs`` from ``inputs``."""
        cdef shared_ptr[cpp.CgFunction] node = self.node_for(inputs, outputs)
        deref(node).refresh()
        cpp.forward_alone(deref(node), False)

    def recompute(self, inputs, outputs):
        """As `forward`, but with the last random draw, and without updating any state."""
        cdef shared_ptr[cpp.CgFunction] node = self.node_for(inputs, outputs)
        deref(node).refresh()
        cpp.forward_alone(deref(node), True)

    def backward(self, inputs, outputs, accum=None):
        """Add to the gradients of ``inputs``, or overwrite those whose entry in ``accum`` is false."""
        cdef shared_ptr[cpp.CgFunction] node = self.node_for(inputs, outputs)
        given = iter([True] * len(inputs) if accum is None else accum)
        present = [deref(node).connected_input(i).get() != NULL for i in range(deref(node).visible_inputs())]
        flags = [next(given, True) if here or None in inputs else True for here in present]
        cpp.backward_alone(node, to_flags(flags))


def call_python_function(function, tuple inputs not None, int n_outputs, outputs, Context ctx):
    count = max(n_outputs, function.min_outputs())
    return call_op(cpp.python_function_op(function, str(function.name), count), to_context(ctx), inputs, -1, outputs)


cdef int call_hook(hook, shared_ptr[cpp.CgFunction] node) except -1:
    hook(wrap_node(node))
    return 0


cdef int has_rule(rules, shared_ptr[cpp.CgFunction] node) except -1:
    cdef str type_name = deref(node).op().get().label()
    return type_name in rules


cdef int apply_rule(rules, shared_ptr[cpp.CgFunction] node, cpp.Variables& dys, cpp.Variables& dxs) except -1:
    function = wrap_node(node)
    for gradient in rules[function.info.type_name](function, from_variables(dys)):
        dxs.push_back(shared_ptr[cpp.CgVariable]() if gradient is None else (<Variable?>gradient).variable)
    return 0


cdef int run_method(
    function, const char* method, cpp.Variables& inputs, cpp.Variables& outputs, cpp.Flags& wanted,
    cpp.Flags& accumulate
) except -1:
    flags = (from_flags(wanted), from_flags(accumulate)) if wanted.size() else ()
    getattr(function, method)(from_variables(inputs), from_variables(outputs), *flags)
    return 0
