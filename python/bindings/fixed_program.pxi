# A model's steps at fixed sizes, for nbla/micro. fixed_program.hpp describes the methods.


cdef list from_program_steps(vector[cpp.ProgramStep]& steps):
    """Each is its op's name, its owner's, its arguments, and the numbers of its inputs and its outputs."""
    cdef const cpp.Op* op
    cdef size_t i
    cdef int k
    described = []
    for i in range(steps.size()):
        op = steps[i].op.get()
        inputs = [steps[i].inputs[k] for k in range(steps[i].inputs.size())]
        outputs = [steps[i].outputs[k] for k in range(steps[i].outputs.size())]
        arguments = from_arguments(op.info().arguments, op.arguments())
        described.append((op.info().class_name, steps[i].owner, arguments, inputs, outputs))
    return described


cdef class FixedProgram:
    """The numbers that its methods take must be those of its own steps and values."""

    cdef unique_ptr[cpp.FixedProgram] fixed
    cdef ModelSession session  # which owns the weights

    def __cinit__(self, ModelSession session not None, dict sizes not None):
        """A free size that is not in ``sizes`` is its example."""
        cdef const cpp.ModelGraph* graph = &deref(session.model).graph()
        cdef vector[int64_t] values
        for k in range(graph.free_sizes.size()):
            values.push_back(sizes.get(graph.free_sizes[k].name, graph.free_sizes[k].example))
        self.session = session
        self.fixed.reset(new cpp.FixedProgram(deref(session.model), values))

    def ports(self):
        return deref(self.fixed).inputs, deref(self.fixed).results

    def values(self):
        """The shape and dtype of each, and whether it is a constant."""
        cdef cpp.FixedProgram* fixed = self.fixed.get()
        return [
            (tuple(from_integers(fixed.shape_of(i))), from_dtype(fixed.dtype_of(i)), fixed.is_constant(i))
            for i in range(fixed.value_count())
        ]

    def steps(self):
        return from_program_steps(deref(self.fixed).program.steps)

    def is_view(self, int step):
        return deref(self.fixed).is_view(step)

    def fused_steps(self):
        return deref(self.fixed).fused_steps()

    def formula(self, int step):
        cdef cpp.ScalarFormula formula = deref(self.fixed).formula(step)
        return from_program_steps(formula.steps), formula.results

    def apply_view(self, int step, shape, strides, int64_t offset):
        cdef cpp.OffsetLayout layout
        layout.shape = to_shape(shape)
        layout.strides = to_integers(strides)
        layout.offset = offset
        if not deref(self.fixed).apply_view(step, layout):
            return None
        return tuple(from_integers(layout.strides)), layout.offset

    def evaluate(self, vector[int] given, list arrays not None, vector[int] wanted):
        cdef vector[cpp.Tensor] tensors = deref(self.fixed).evaluate(given, views_of(arrays), wanted)
        cdef Memory memory
        results = []
        for i in range(tensors.size()):
            memory = Memory.__new__(Memory, UNFILLED)
            memory.tensor = tensors[i]
            results.append(memory.as_numpy())
        return results


def arena_offsets(vector[vector[int64_t]] blocks, int64_t alignment):
    return cpp.arena_offsets(blocks, alignment)
