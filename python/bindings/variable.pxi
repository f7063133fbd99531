# Variable, and the calls that run a graph.


cdef object NO_SHAPE = object()
cdef tuple NUMPY_METHODS = ("numpy._core._methods", "numpy.core._methods")


cdef shared_ptr[cpp.CgVariable] new_leaf(shared_ptr[cpp.NdArray] array) except *:
    cdef shared_ptr[cpp.CgVariable] leaf = leaf_of(array)
    deref(leaf).set_recompute(RECOMPUTE.get())
    return leaf


cdef Variable wrap_variable(shared_ptr[cpp.CgVariable] variable):
    cdef Variable wrapper = Variable.__new__(Variable, UNFILLED)
    wrapper.variable = variable
    return wrapper


cdef cpp.Variables to_variables(variables, str what) except *:
    cdef cpp.Variables result
    for variable in to_list(variables, what):
        if not isinstance(variable, Variable):
            raise TypeError(f"{what} must hold Variables, got {type(variable).__name__}")
        result.push_back((<Variable>variable).variable)
    return result


cdef list from_variables(cpp.Variables& variables):
    return [wrap_variable(variables[i]) for i in range(variables.size())]


cdef cpp.Clearing to_clearing(clear_buffer, clear_no_need_grad) except *:
    if clear_buffer:
        return cpp.Clearing.all
    return cpp.Clearing.all_but_saved if clear_no_need_grad else cpp.Clearing.nothing


def forward_all(variables, clear_buffer=False, clear_no_need_grad=False, function_pre_hook=None,
                function_post_hook=None):
    """`Variable.forward` for several variables in one pass, so that what they share runs once."""
    cdef cpp.Variables roots = to_variables(variables, "variables")
    cdef cpp.Clearing clearing = to_clearing(clear_buffer, clear_no_need_grad)
    before, after = with_global_hooks(
        function_pre_hook, function_post_hook, function_pre_hooks, function_post_hooks)
    cpp.forward(roots, clearing, cpp.function_hooks(before, after))


cpdef list ancestors(list variables):
    cdef cpp.Walk order = cpp.walk(to_variables(variables, ""))
    return [wrap_node(order.nodes[i]) for i in range(order.nodes.size())]


def gradient(outputs, seeds, inputs, rules):
    cdef cpp.Variables ys = to_variables(outputs, "outputs"), dys = to_variables(seeds, "grad_outputs")
    cdef cpp.Variables xs = to_variables(inputs, "inputs")
    if ys.size() != dys.size():
        raise ValueError(f"grad_outputs must have {ys.size()} entries, as outputs has, got {dys.size()}")
    cdef cpp.Settings settings = current_settings()
    cdef cpp.Variables gradients = cpp.grad(ys, dys, xs, cpp.custom_rule(rules), settings)
    if settings.recompute:
        for function in set(ancestors(from_variables(gradients))) - set(ancestors([*outputs, *seeds])):
            for output in function.outputs:
                output.recompute = True
    return from_variables(gradients)


cdef class MadeFromArray:
    """In place of the ``info`` of a leaf, so that saving can tell a constant from an input that was fed."""

    cdef unsigned long long written_at  # 0 once it has been assigned to
    cdef bint is_parameter
    cdef object layer  # of a parameter: the value of `layer_setting` where it was fetched


cdef bint is_same_variable(Variable x, other) except -1:
    return isinstance(other, Variable) and x.slot() == (<Variable>other).slot()


cdef class Variable(Tensor):
    """A value in a computation graph, with its gradient.

    ``Variable(shape=(), need_grad=None, info=None, *, dtype=None)`` makes a leaf that has no values yet.
    ``dtype`` lasts until an array is assigned, and is the type of an input of a compiled model.
    Two variables are equal if they share their data and gradient, as unlinked twins do.
    """

    cdef shared_ptr[cpp.CgVariable] variable
    cdef bint auto_forwarded
    cdef object __weakref__

    def __cinit__(self, *arguments, **keywords):
        if arguments and arguments[0] is UNFILLED:
            return
        # A subclass gives the shape to __new__ or to __init__. No instance is ever without a variable.
        if overrides(type(self), Variable, "__new__") or not overrides(type(self), Variable, "__init__"):
            Variable._build(self, *arguments, **keywords)
        else:
            self.build_if_shape(dict(zip(("shape", "need_grad", "info"), arguments), **keywords))

    def __dealloc__(self):
        if self.auto_forwarded:
            cpp.release_result(self.variable)

    def __init__(self, *arguments, **keywords):
        if overrides(type(self), Variable, "__init__"):
            Variable._build(self, *arguments, **keywords)

    def _build(self, shape=NO_SHAPE, need_grad=None, info=None, *, dtype=None):
        if shape is not NO_SHAPE and (capture := current_capture()) is not None:
            shape = as_integers(shape, "shape")
            self.variable = new_leaf(cpp.new_array(to_shape(capture.examples(shape))))
            capture.note_leaf(self, shape)
        elif shape is not NO_SHAPE:
            self.variable = new_leaf(cpp.new_array(to_shape(shape)))
        elif not self.variable.get():
            self.variable = new_leaf(cpp.new_array(cpp.Shape()))
        if need_grad is not None:
            deref(self.variable).set_need_grad(bool(need_grad))
        if info is not None:
            deref(self.variable).host_data = cpp.hold(info)
        if dtype is not None:
            self.data.cast(dtype)

    cdef build_if_shape(self, dict given):
        """For a subclass with its own __init__, whose arguments may be those of Variable, or anything."""
        Variable._build(self)
        if isinstance(given.get("shape"), (tuple, list, range, np.ndarray)):
            try:
                Variable._build(self, given["shape"], given.get("need_grad"), given.get("info"))
            except (TypeError, ValueError, RuntimeError):
                pass  # They are its own, so it gives the shape to __init__.

    cdef cpp.Variable* slot(self) noexcept:
        return deref(self.variable).variable().get()

    cdef cpp.Shape* sizes(self) except NULL:
        return <cpp.Shape*>&self.slot().shape()

    @staticmethod
    def from_numpy_array(data, grad=None, need_grad=None):
        """A leaf that holds a copy of ``data``, with its dtype."""
        cdef Variable variable = wrap_variable(new_leaf(copy_of(data)))
        variable._mark_as_made_from_array()
        if grad is not None:
            variable.g = grad
        if need_grad is not None:
            variable.need_grad = need_grad
        return variable

    def __repr__(self):
        contents = provided.contents_text(self)
        return f"<Variable({self.shape}, need_grad={self.need_grad}) at {id(self):#x}: {contents}>"

    def _repr_svg_(self):
        return provided.graph_picture(self)

    def __reduce__(self):
        return provided.reduce_variable(self)

    def __eq__(self, other):
        return equality(self, other, is_same_variable(self, other), negated=False)

    def __ne__(self, other):
        return equality(self, other, is_same_variable(self, other), negated=True)

    def __hash__(self):
        return hash(<size_t>self.slot())

    @ReplaceableProperty
    def dtype(self):
        """The NumPy type of the elements; before they are computed, the one that they will have."""
        # NumPy's mean of a list of variables converts their sum to its dtype, if it seems to have one.
        frame = running_frame()
        if frame is not None and frame.f_globals.get("__name__") in NUMPY_METHODS:
            raise AttributeError("dtype")
        return from_dtype(cpp.coming_dtype(self.variable))

    def _restore(self):
        """Compute the values again if they were cleared, and if that can be done."""
        cpp.try_to_restore(self.variable)

    @property
    def data(self):
        """The values, as an NdArray. Assigning one of the same shape binds it, without a copy."""
        return wrap_array(self.slot().data())

    @data.setter
    def data(self, NdArray array not None):
        fix_shape(self)
        self.slot().set_data(array.array)
        self.forget_origin()

    @property
    def grad(self):
        """The gradient, as an NdArray. Assigning one of the same shape binds it, without a copy."""
        fix_shape(self)
        return wrap_array(self.slot().grad())

    @grad.setter
    def grad(self, NdArray array not None):
        self.slot().set_grad(array.array)

    cdef bint holds_moved_integers(self) except -1:
        cdef shared_ptr[cpp.CgFunction] node = deref(self.variable).parent()
        if not node.get() or from_dtype(deref(self.slot().data()).dtype()).kind not in "iu":
            return False
        while node.get() and deref(node).is_alias():
            node = deref(deref(node).connected_input(0)).parent()
        if not node.get():
            return False
        cdef const cpp.Op* op = deref(node).op().get()
        return cpp.converts_unless_wide(op[0], 0) or cpp.converts_unless_wide(op[0], 1)

    @property
    def d(self):
        """The values, as `NdArray.data` gives and takes them. Cleared ones are computed again, or raise."""
        cpp.try_to_restore(self.variable)
        # nnabla gives moved integers as float32, and programs write fractions into them.
        if self.holds_moved_integers() and np.all(np.abs(self.data.get_data("r", np.float64)) <= 2**24):
            return self.data.get_data("rw", np.float32)
        return self.data.data

    @d.setter
    def d(self, value):
        write(self.slot().data(), value)
        self.forget_origin()

    cdef forget_origin(self):
        is_parameter = self._is_parameter
        if isinstance(held(deref(self.variable).host_data), MadeFromArray):
            deref(self.variable).host_data.reset()
        if is_parameter:
            self._mark_as_parameter()

    def _mark_as_parameter(self):
        """Its values are then never taken for data that was fed, whichever scope or module holds it."""
        cdef MadeFromArray origin = MadeFromArray.__new__(MadeFromArray)
        origin.written_at = self._made_from_array_at or 0
        origin.is_parameter = True
        origin.layer = LAYER.get()
        deref(self.variable).host_data = cpp.hold(origin)

    def _mark_as_made_from_array(self):
        cdef MadeFromArray origin = MadeFromArray.__new__(MadeFromArray)
        origin.written_at = deref(self.slot().data()).buffer().get().written_at()
        deref(self.variable).host_data = cpp.hold(origin)

    @property
    def _parameter_layer(self):
        origin = held(deref(self.variable).host_data)
        return (<MadeFromArray>origin).layer if isinstance(origin, MadeFromArray) else None

    @property
    def _is_parameter(self):
        origin = held(deref(self.variable).host_data)
        return isinstance(origin, MadeFromArray) and (<MadeFromArray>origin).is_parameter

    @property
    def _made_from_array_at(self):
        """The first `modification_count` of a leaf from `from_numpy_array`, until it is assigned to."""
        origin = held(deref(self.variable).host_data)
        return ((<MadeFromArray>origin).written_at or None) if isinstance(origin, MadeFromArray) else None

    @property
    def g(self):
        """The gradient, as `NdArray.data` gives and takes it."""
        return self.grad.data

    @g.setter
    def g(self, value):
        write(self.slot().grad(), value)

    @property
    def need_grad(self):
        """Whether backward computes this gradient. Unless it is set, it follows the function's inputs."""
        return deref(self.variable).need_grad()

    @need_grad.setter
    def need_grad(self, need):
        deref(self.variable).set_need_grad(bool(need))

    @property
    def persistent(self):
        """Whether the data and the gradient outlast ``clear_buffer`` and ``clear_no_need_grad``."""
        return deref(self.variable).persistent()

    @persistent.setter
    def persistent(self, persistent):
        deref(self.variable).set_persistent(bool(persistent))

    @property
    def recompute(self):
        """Whether the data is computed again for the backward pass, rather than kept."""
        return deref(self.variable).recompute()

    @recompute.setter
    def recompute(self, recompute):
        deref(self.variable).set_recompute(bool(recompute))

    @property
    def name(self):
        """What saved networks and pictures of the graph call it."""
        return deref(self.variable).name()

    @name.setter
    def name(self, str name not None):
        deref(self.variable).set_name(name)

    @property
    def info(self):
        """Any object that the program wants to attach."""
        info = held(deref(self.variable).host_data)
        return None if isinstance(info, MadeFromArray) else info

    @info.setter
    def info(self, info):
        deref(self.variable).host_data = cpp.hold(info)

    @property
    def rank(self):
        """The length of the longest path from a leaf."""
        return deref(self.variable).rank()

    @property
    def parent(self):
        """The Function that computes this variable, or None."""
        cdef shared_ptr[cpp.CgFunction] node = deref(self.variable).parent()
        return wrap_node(node) if node.get() else None

    @property
    def function_references(self):
        """The Functions that read this variable."""
        cdef vector[shared_ptr[cpp.CgFunction]] nodes = deref(self.variable).consumers()
        return [wrap_node(nodes[i]) for i in range(nodes.size())]

    def apply(self, **kwargs):
        """Set attributes, and return self."""
        for name, value in kwargs.items():
            setattr(self, name, value)
        return self

    def reset_shape(self, shape, force=False):
        """Change the shape; with ``force``, the size too. The next forward pass carries the change on."""
        fix_shape(self)
        self.slot().reset_shape(to_shape(shape), bool(force))

    def reshape(self, shape, unlink=False, *sizes):
        """The same data under another shape; with ``unlink``, as a leaf that shares the gradient too.

        The sizes may also be given one by one.
        """
        if not np.iterable(shape) and not isinstance(unlink, (bool, np.bool_)):
            shape, unlink = (shape, unlink, *sizes), False
        elif sizes:
            raise TypeError("reshape: give the sizes as one sequence, or one by one")
        reshaped = RESHAPE.call((self,), (shape, True))
        if not unlink:
            return moved(self, reshaped)
        reshaped.grad = self.grad.view(reshaped.shape)
        return reshaped.get_unlinked_variable(self.need_grad)

    def get_unlinked_variable(self, need_grad=None):
        """A leaf that shares this variable's data and gradient. Neither pass crosses between the two."""
        twin = wrap_variable(cpp.new_variable(deref(self.variable).variable()))
        if isinstance(held(deref(self.variable).host_data), MadeFromArray):
            deref((<Variable>twin).variable).host_data = deref(self.variable).host_data
        twin.recompute = RECOMPUTE.get()
        twin.need_grad = self.need_grad if need_grad is None else need_grad
        return moved(self, twin)

    def unlinked(self, need_grad=None):
        """The older name of `get_unlinked_variable`."""
        return self.get_unlinked_variable(need_grad)

    def rewire_on(self, Variable var not None):
        """Take the place of ``var`` as the output of its function. What reads this variable follows."""
        if active_captures and self.shape != var.shape:  # The comparison leaves the guards.
            raise RuntimeError(f"rewire_on: var must have shape {self.shape}, got {var.shape}")
        deref(self.variable).rewire_on(deref(var.variable))

    def _clear_parent(self):
        deref(self.variable).clear_parent()

    def _stand_for(self, Variable other not None):
        """Make this Python object the variable ``other``. What reads the old one goes on reading that."""
        self.variable = other.variable

    def clear_all_graph_links(self):
        """Make this variable, and all that it was computed from, leaves."""
        for function in ancestors([self]):
            for output in function.outputs:
                output._clear_parent()

    def visit(self, f):
        """Call ``f`` on each Function that this variable depends on, in the order of a forward pass."""
        for function in ancestors([self]):
            f(function)

    def visit_check(self, f):
        """Whether ``f`` is true of any Function that `visit` would reach."""
        for function in ancestors([self]):
            if f(function):
                return True
        return False

    def no_grad(self):
        """A copy of this variable's graph, over the same leaves, in which nothing needs a gradient."""
        return provided.frozen_copy(self)

    def bool_fill_(self, mask, value):
        """Put ``value`` wherever ``mask`` is true, as a step of the graph. Returns the result."""
        return provided.fill_where(self, mask, value)

    def masked_fill_(self, mask, value):
        """The same as `bool_fill_`."""
        return self.bool_fill_(mask, value)

    def forward(self, clear_buffer=False, clear_no_need_grad=False, function_pre_hook=None,
                function_post_hook=None):
        """Run every function that this variable depends on.

        Args:
            clear_buffer: Drop intermediate values as soon as they have been read. For inference.
            clear_no_need_grad: Drop those that the backward pass does not read. For training.
            function_pre_hook: Called with each Function before it runs.
            function_post_hook: Called with each Function after it has run.
        """
        if not deref(self.variable).parent().get():
            raise RuntimeError("forward: the variable is not the output of a function")
        forward_all((self,), clear_buffer, clear_no_need_grad, function_pre_hook, function_post_hook)

    def backward(self, grad=1, clear_buffer=False, communicator_callbacks=None, function_pre_hook=None,
                 function_post_hook=None):
        """Add this variable's gradient to ``g`` of every leaf that needs one. Run `forward` first.

        Args:
            grad: The gradient of this variable: a number, an array, or None for its present ``g``.
            clear_buffer: Drop intermediate values and gradients as soon as they have been read.
            communicator_callbacks: What `Communicator.all_reduce_callback` returned, or a list of those.
            function_pre_hook: Called with each Function before its gradients are computed.
            function_post_hook: Called with each Function afterwards.
        """
        cdef shared_ptr[cpp.NdArray] seed
        cdef vector[shared_ptr[cpp.NdArray]] watched
        fix_shape(self)
        if isinstance(grad, NdArray):
            seed = (<NdArray>grad).array
        elif is_number(grad):
            seed = cpp.new_array(self.sizes()[0])
            deref(seed).fill(grad)
        elif grad is not None:
            seed = copy_of(grad)
        before, after = with_global_hooks(
            function_pre_hook, function_post_hook, function_pre_hooks, function_post_hooks)
        cdef cpp.Hooks hooks = cpp.function_hooks(before, after)
        if not communicator_callbacks:
            cpp.backward(self.variable, seed, bool(clear_buffer), hooks)
            return
        with provided.reducing(communicator_callbacks) as (arrays, on_final):
            for array in arrays:
                watched.push_back((<NdArray?>array).array)
            cpp.watch_gradients(hooks, watched, on_final)
            cpp.backward(self.variable, seed, bool(clear_buffer), hooks)
