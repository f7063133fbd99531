# What an op is made of. Exporters translate the steps instead of repeating each op's formula.


cdef tuple from_step(cpp.OutlineStep& step):
    cdef const cpp.Op* op = step.op.get()
    return (
        op.info().class_name,
        from_arguments(op.info().arguments, op.arguments()),
        [None if number < 0 else number for number in step.inputs],
        [
            (tuple(from_integers(step.outputs[i].shape)), from_dtype(step.outputs[i].dtype))
            for i in range(step.outputs.size())
        ],
        {step.updates[i].input: step.updates[i].output for i in range(step.updates.size())},
    )


def is_formula(OpType op not None, tuple arguments not None):
    """Whether the op is elementwise, so that its steps hold for inputs of any shape."""
    cdef cpp.OpPtr made = op.make(arguments)
    return cpp.is_formula(made.get()[0])


def outline(OpType op not None, tuple arguments not None, inputs, bint unfold):
    """The steps of an op, for inputs that are each ``(shape, dtype)`` or None, and which values are results.

    Values are numbered: first the inputs, then the outputs of each step in turn. A step is its op's name, its
    arguments, the numbers of its inputs, the types of its outputs, and for each input that it overwrites the
    output that goes there.

    The steps convert the inputs and call the op; or with ``unfold``, they are the ops that it is written in.
    The result is None for an op that has a kernel instead.
    """
    cdef cpp.Outline recorded
    cdef cpp.OpPtr made = op.make(arguments)
    for x in inputs:
        if x is None:
            recorded.skip_input()
        else:
            recorded.add_input(cpp.Shape(to_integers(x[0])), to_dtype(x[1]))
    if not unfold:
        recorded.call(made)
    elif not recorded.unfold(made):
        return None
    steps = [from_step(recorded.steps[i]) for i in range(recorded.steps.size())]
    return steps, [None if number < 0 else number for number in recorded.outputs]
