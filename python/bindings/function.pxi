# Function, and the calls that come back from the core into Python.


class Info:
    """What a function is: its ``type_name``, its ``args`` and its ``tags``."""

    def __init__(self, type_name="", args=None, tags=None):
        self.type_name = type_name
        self.args = {} if args is None else args
        self.tags = {} if tags is None else tags


cdef Function wrap_op(cpp.OpPtr op, cpp.ContextPtr context):
    cdef Function function = Function.__new__(Function)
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
    """An op with its arguments: a node of a graph, as `Variable.parent` gives it, or not yet connected."""

    cdef cpp.OpPtr op
    cdef cpp.ContextPtr built_under
    cdef shared_ptr[cpp.CgFunction] node
    # For the last variables that setup, forward or backward was given, if they are not those of the node.
    cdef shared_ptr[cpp.CgFunction] detached
    cdef bint lacks_saved_values  # true of `detached` until it has run, or took over from a node that has
    cdef dict own_tags

    cdef const cpp.Op* operation(self) except NULL:
        if not self.op.get():
            raise TypeError("a Function comes from Variable.parent, or from a factory in nnabla.function")
        return self.op.get()

    def __repr__(self):
        return self.name if self.op.get() else object.__repr__(self)

    cdef size_t identity(self) noexcept:
        return <size_t>self.node.get() if self.node.get() else <size_t>self.op.get()

    def __eq__(self, other):
        if not self.op.get():
            return self is other
        return isinstance(other, Function) and self.identity() == (<Function>other).identity()

    def __hash__(self):
        return hash(<size_t>self.op.get())  # which, unlike the identity, stays when it is connected

    cdef cpp.CgFunction* connected(self) except NULL:
        if self.node.get():
            return self.node.get()
        if self.detached.get():
            return self.detached.get()
        raise RuntimeError(f"{self.name} has no inputs or outputs yet")

    @property
    def name(self):
        """The class of its op, such as ``"Convolution"``."""
        return self.operation().info().class_name

    @property
    def arguments(self):
        """Every argument by name, defaults included."""
        implementation = <object>cpp.python_function_of(self.operation()[0])
        if implementation is not None:
            return dict(getattr(implementation, "args", {}))
        arguments = from_arguments(self.operation().info().arguments, self.operation().arguments())
        capture = current_capture()
        return arguments if capture is None else capture.arguments_of(self, arguments)

    @property
    def args(self):
        """The same as `arguments`."""
        return self.arguments

    @property
    def info(self):
        """Its type, arguments and tags, as an `Info`."""
        return Info(self.operation().label(), self.arguments, self.tags)

    @property
    def tags(self):
        """A dictionary for the program's own use."""
        tags = notes_of(self.node.get()).tags if self.node.get() else self.own_tags
        if tags is None:
            self.tags = tags = {}
        return tags

    @tags.setter
    def tags(self, dict tags not None):
        self.own_tags = tags
        if self.node.get():
            set_tags(self.node.get(), tags)

    @property
    def _origin(self):
        """The value of `layer_setting` when it was built, the user's code, and the offset in its bytecode."""
        cdef NodeNotes notes = notes_of(self.connected())
        return notes.layer, notes.code, notes.instruction

    @property
    def _flops(self):
        return cpp.forward_flops(self.connected()[0])

    @property
    def context(self):
        """The context that it was built under."""
        self.operation()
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
        """The Variables that it reads."""
        return [x for x in self.all_inputs if x is not None]

    @property
    def outputs(self):
        """The Variables that it computes."""
        cdef cpp.CgFunction* node = self.connected()
        return [wrap_variable(node.output(i)) for i in range(node.visible_outputs())]

    @property
    def need_grad(self):
        """Whether any of its inputs needs a gradient."""
        return self.connected().need_grad()

    @property
    def rank(self):
        """The length of the longest path from a leaf to one of its inputs."""
        return self.connected().rank()

    def min_outputs(self):
        """The number of its outputs; 1 until it has inputs."""
        return self.connected().visible_outputs() if self.node.get() or self.detached.get() else 1

    cdef cpp.Reads reads_for(self, int i) except *:
        return self.connected().reads(to_flags([j == i for j in range(self.connected().input_count())]))

    def grad_depends_input_data(self, int i, int j):
        """Whether the gradient of input ``i`` reads input ``j``."""
        return self.reads_for(i).has_input(max(j, 0))

    def grad_depends_output_data(self, int i, int o):
        """Whether the gradient of input ``i`` reads output ``o``."""
        return self.reads_for(i).has_output(max(o, 0))

    def inplace_data(self, int i):
        """1 if the output is the very memory of input ``i``, as a reshape's can be; else 0."""
        return int(i == 0 and self.connected().is_alias())

    def inplace_data_with(self, int i):
        """The output that shares the memory of input ``i``."""
        if not self.inplace_data(i):
            raise RuntimeError(f"no output of {self.name} shares the memory of input {i}")
        return 0

    def set_active_input_mask(self, mask):
        """Leave out the inputs of AddN or MulN whose entry is false, and what only they need."""
        self.connected().set_active_inputs(to_flags(mask))

    cdef list with_absent(self, list inputs):
        """Programs may list only the optional inputs that are present. Put None for the others."""
        cdef const cpp.OpInfo* info = &self.operation().info()
        is_complete = len(inputs) >= <int>info.inputs.size() - <int>info.random
        if is_complete or not all([isinstance(x, Tensor) for x in inputs]):
            return inputs
        if self.node.get() and len(inputs) == len(self.inputs):
            given = iter(inputs)
            return [None if x is None else next(given) for x in self.all_inputs]
        return inputs_with_absent(self.operation(), inputs)

    def __call__(self, *inputs, n_outputs=-1, outputs=None, auto_forward=None):
        """Apply the op to ``inputs``. A function that was not connected becomes the new node."""
        inputs = tuple(self.with_absent(list(inputs)))
        capture = current_capture()
        sized = () if capture is None else capture.sized_arguments(self)
        if auto_forward is not None:
            before = AUTO_FORWARD.exchange(bool(auto_forward))
        try:
            results = call_op(self.op, self.built_under, inputs, n_outputs, outputs, sized)
        finally:
            if auto_forward is not None:
                AUTO_FORWARD.exchange(before)
        first = results[0] if isinstance(results, tuple) else results
        if not self.node.get() and isinstance(first, Variable):
            self.node = deref((<Variable>first).variable).parent()
            self.tags = self.own_tags or {}
        return results

    cdef shared_ptr[cpp.CgFunction] node_for(self, inputs, outputs) except *:
        cdef cpp.Variables operands
        cdef shared_ptr[cpp.CgFunction] earlier = self.detached if self.detached.get() else self.node
        cdef bint had_saved_values = not self.lacks_saved_values
        inputs, outputs = self.with_absent(to_list(inputs, "inputs")), to_list(outputs, "outputs")
        if active_captures:
            for x in (*inputs, *outputs, *(self.outputs if self.node.get() else ())):
                fix_shape(x)
        if has_operands(self.node.get(), inputs, outputs):
            return self.node
        if has_operands(self.detached.get(), inputs, outputs):
            return self.detached
        for x in inputs:
            operands.push_back(shared_ptr[cpp.CgVariable]() if x is None else (<Variable?>x).variable)
        cdef shared_ptr[cpp.CgFunction] node = cpp.CgFunction.detached(
            self.op, operands, to_variables(outputs, "outputs"), self.built_under)
        cdef bint took_over = earlier.get() and deref(node).take_over(deref(earlier))
        self.detached = node
        self.lacks_saved_values = not (took_over and had_saved_values)
        return node

    cdef int run(self, shared_ptr[cpp.CgFunction] node, bint repeat) except -1:
        deref(node).refresh()
        cpp.forward_alone(deref(node), repeat)
        if node == self.detached:
            self.lacks_saved_values = False
        return 0

    def setup(self, inputs, outputs):
        """Check ``inputs``, and give ``outputs`` their shapes."""
        cdef shared_ptr[cpp.CgFunction] node = self.node_for(inputs, outputs)
        deref(node).refresh()

    def forward(self, inputs, outputs):
        """Compute ``outputs`` from ``inputs``."""
        self.run(self.node_for(inputs, outputs), False)

    def recompute(self, inputs, outputs):
        """As `forward`, but with the last random draw, and without updating any state."""
        self.run(self.node_for(inputs, outputs), True)

    def backward(self, inputs, outputs, accum=None):
        """Add to the gradients of ``inputs``, or overwrite those whose entry in ``accum`` is false."""
        inputs = to_list(inputs, "inputs")
        accum = [True] * len(inputs) if accum is None else list(accum)
        if len(accum) < len(inputs):
            raise ValueError(f"backward: accum must have {len(inputs)} entries, got {len(accum)}")
        cdef shared_ptr[cpp.CgFunction] node = self.node_for(inputs, outputs)
        cdef bint saves_values = deref(node).output_count() > deref(node).visible_outputs()
        if node == self.detached and saves_values and self.lacks_saved_values:
            self.run(node, True)
        given = iter([flag for x, flag in zip(inputs, accum) if x is not None])
        present = [deref(node).connected_input(i).get() != NULL for i in range(deref(node).visible_inputs())]
        cpp.backward_alone(node, to_flags([next(given) if here else True for here in present]))


def call_python_function(function, tuple inputs not None, int n_outputs, outputs, Context ctx):
    count = max(n_outputs, function.min_outputs())
    cdef cpp.OpPtr op = cpp.python_function_op(function, str(function.name), count)
    return call_op(op, to_context(ctx), inputs, -1, outputs)


cdef int call_hook(hook, shared_ptr[cpp.CgFunction] node) except -1:
    hook(wrap_node(node))
    return 0


cdef int has_rule(rules, shared_ptr[cpp.CgFunction] node) except -1:
    cdef str type_name = deref(node).op().get().label()
    return type_name in rules


cdef int apply_rule(
    rules, shared_ptr[cpp.CgFunction] node, cpp.Variables& dys, cpp.Variables& dxs
) except -1:
    function = wrap_node(node)
    for gradient in rules[function.info.type_name](function, from_variables(dys)):
        if gradient is not None and not isinstance(gradient, Variable):
            raise TypeError(
                f"the rule for {function.info.type_name} must give Variables or None, got {gradient!r}")
        dxs.push_back(shared_ptr[cpp.CgVariable]() if gradient is None else (<Variable>gradient).variable)
    return 0


cdef int run_method(
    function, const char* method, cpp.Variables& inputs, cpp.Variables& outputs, cpp.Flags& wanted,
    cpp.Flags& accumulate
) except -1:
    flags = (from_flags(wanted), from_flags(accumulate)) if wanted.size() else ()
    getattr(function, method)(from_variables(inputs), from_variables(outputs), *flags)
    return 0
