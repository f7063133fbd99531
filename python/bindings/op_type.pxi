# The one entry point through which every op is called.


cdef shared_ptr[cpp.CgVariable] leaf_of(shared_ptr[cpp.NdArray] array) except *:
    return cpp.new_variable(cpp.new_slot(array))


cdef int check_input(const cpp.OpInfo* info, int index, x) except -1:
    if isinstance(x, Tensor) or (x is None and info.input(index).optional):
        return 0
    remedy = " Wrap it with nn.Variable.from_numpy_array." if isinstance(x, np.ndarray) else ""
    raise TypeError(
        f"{info.function_name}: {info.input(index).name} must be a Variable or an NdArray, "
        f"got {type(x).__name__}.{remedy}"
    )


cdef object call_op(cpp.OpPtr op, cpp.ContextPtr context, tuple inputs, int n_outputs, outputs,
                    sized=()):
    """Add a node; or, if an input is an NdArray, run the op now. Several outputs come as a tuple.

    ``sized`` is what the capture has noted of the op's arguments.
    """
    cdef const cpp.OpInfo* info = &op.get().info()
    cdef cpp.Variables variables, results
    cdef cpp.NodeOptions options
    cdef bint imperative = False
    cdef int i
    record = None
    if inputs and info.inputs.size() == 0:
        raise TypeError(f"{info.function_name} takes no inputs, got {len(inputs)}")
    for i, x in enumerate(inputs):
        if isinstance(x, Variable):
            variables.push_back((<Variable>x).variable)
            if type(x) is not Variable:  # A ProtoVariable records what is made from it.
                record = getattr(x, "_record", record)
        elif isinstance(x, NdArray):
            variables.push_back(leaf_of((<NdArray>x).array))
            imperative = True
        else:
            check_input(info, i, x)
            variables.push_back(shared_ptr[cpp.CgVariable]())
    for target in to_list(outputs, "outputs") if outputs is not None else ():
        if target is not None and not isinstance(target, NdArray):
            raise TypeError(f"{info.function_name}: outputs must hold NdArrays, got {type(target).__name__}")
        fix_shape(target)
        options.targets.push_back(shared_ptr[cpp.NdArray]() if target is None else (<NdArray>target).array)
    options.context = context
    options.outputs = n_outputs
    cdef cpp.Settings settings = current_settings()
    if active_captures:
        fix_in_other_captures(inputs)
    if active_captures and (capture := current_capture()) is not None:
        with capture.calling(inputs, sized, imperative, options.targets.size() > 0) as noted:
            results = cpp.call(op, variables, options, settings, imperative)
            noted.extend(from_variables(results))
    else:
        results = cpp.call(op, variables, options, settings, imperative)
    if records_origins and deref(results[0]).parent().get():
        record_origin(deref(results[0]).parent().get())
    if record is not None and not imperative:
        return record(inputs, from_variables(results))
    if results.size() == 1:
        return wrap_result(results[0], imperative)
    return tuple([wrap_result(results[i], imperative) for i in range(results.size())])


cdef object wrap_result(shared_ptr[cpp.CgVariable]& result, bint imperative):
    if imperative:
        return wrap_array(deref(result).variable().get().data())
    cdef Variable variable = wrap_variable(result)
    variable.auto_forwarded = AUTO_FORWARD.get()
    return variable


cdef class OpType:
    """An op of the schema, by its class name."""

    cdef const cpp.OpInfo* info

    def __cinit__(self, str name not None):
        cdef vector[const cpp.OpInfo*] infos = cpp.registered_ops()
        cdef string wanted = name
        for i in range(infos.size()):
            if wanted == infos[i].class_name:
                self.info = infos[i]
                return
        raise ValueError(f"there is no op named {name}")

    @staticmethod
    def all():
        """Every op, internal ones included."""
        cdef vector[const cpp.OpInfo*] infos = cpp.registered_ops()
        return [OpType(infos[i].class_name) for i in range(infos.size())]

    @property
    def name(self):
        return self.info.class_name

    @property
    def function_name(self):
        return self.info.function_name

    @property
    def internal(self):
        return self.info.internal

    @property
    def differentiable(self):
        return not self.info.no_gradient

    @property
    def random(self):
        return self.info.random

    @property
    def input_names(self):
        cdef int count = self.info.inputs.size() - <int>self.info.random
        return [self.info.input(i).name for i in range(count)]

    @property
    def argument_names(self):
        cdef cpp.ArgumentInfos fields = self.info.arguments
        return [fields[i].name for i in range(fields.size())]

    cdef cpp.OpPtr make(self, tuple arguments) except *:
        cdef cpp.Arguments values = to_arguments(self.info.function_name, self.info.arguments, arguments)
        return cpp.make_op(self.info[0], values)

    cpdef call(self, tuple inputs, tuple arguments, int n_outputs=-1, outputs=None):
        sized = ()
        if active_captures and (capture := current_capture()) is not None:
            arguments, sized = capture.split_arguments(arguments, self.number_places())
        return call_op(self.make(arguments), cpp.ContextPtr(), inputs, n_outputs, outputs, sized)

    cdef list number_places(self):
        """For each argument, whether it holds numbers that may be expressions."""
        cdef cpp.ArgumentInfos fields = self.info.arguments
        return [
            fields[i].type != cpp.ArgumentType.boolean and fields[i].type != cpp.ArgumentType.text
            for i in range(fields.size())
        ]

    def check_inputs(self, tuple inputs not None):
        if self.info.inputs.size() == 0:
            return
        if not inputs and not self.info.random:
            raise TypeError(f"{self.info.function_name}: expected at least one input")
        for i, x in enumerate(inputs):
            check_input(self.info, i, x)

    def sequence(self, name, values):
        """An argument that defaults are worked out from, in a form that can be read more than once."""
        if type(values) is tuple or type(values) is list:
            return values
        if not np.iterable(values):
            raise TypeError(f"{self.function_name}: {name} must be a sequence of integers, got {values!r}")
        return as_integers(values, f"{self.function_name}: {name}")

    def create(self, Context ctx, tuple arguments not None):
        return wrap_op(self.make(arguments), to_context(ctx))
