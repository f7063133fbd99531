# The core of a solver. nbla.solvers.Solver builds the public class on it.


cdef Variable variable_over(shared_ptr[cpp.Variable] slot):
    return wrap_variable(cpp.new_variable(slot))


def clip_by_global_norm(gradients, limit):
    cdef vector[shared_ptr[cpp.NdArray]] arrays
    for gradient in gradients:
        arrays.push_back((<NdArray?>gradient).array)
    return cpp.clip_by_global_norm(arrays, to_number(limit, "max_norm"))


cdef class SolverCore:
    cdef unique_ptr[cpp.Solver] solver
    cdef readonly dict first_arguments  # Some rules scale by the learning rate over the first one.

    def __cinit__(self, str rule not None, tuple arguments not None):
        cdef cpp.RuleInfo info = cpp.Solver.find_rule(rule)
        self.solver.reset(new cpp.Solver(rule, to_arguments(info.name, info.arguments, arguments)))
        self.first_arguments = self.arguments

    def __reduce__(self):
        arguments = self.name, tuple(self.first_arguments.values())
        return SolverCore, arguments, (self.learning_rate, self.parameters())

    def __setstate__(self, state):
        self.learning_rate, rows = state
        for name, variable, states, t in rows:
            self.set_parameter(name, variable, False)
            self.set_state(name, states, t)

    @property
    def name(self):
        return deref(self.solver).rule().name

    @property
    def arguments(self):
        return from_arguments(deref(self.solver).rule().arguments, deref(self.solver).arguments())

    @property
    def state_names(self):
        cdef cpp.StateNames names = deref(self.solver).state_names()
        return [names[i] for i in range(names.size())]

    @property
    def weight_decay_is_fused(self):
        return deref(self.solver).weight_decay_is_fused()

    @property
    def learning_rate(self):
        return deref(self.solver).learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate):
        deref(self.solver).set_learning_rate(to_number(rate, "learning_rate"))

    def set_parameter(self, str name not None, Variable variable not None, bint retain_state):
        deref(self.solver).set_parameter(name, deref(variable.variable).variable(), retain_state)

    def remove_parameter(self, str name not None):
        deref(self.solver).remove_parameter(name)

    def clear_parameters(self):
        deref(self.solver).clear_parameters()

    def parameters(self):
        """The name, the variable, the states and the step count of each parameter."""
        cdef vector[cpp.SolverParameter] parameters = deref(self.solver).parameters()
        cdef cpp.SolverParameter* parameter
        rows = []
        for i in range(parameters.size()):
            parameter = &parameters[i]
            states = [variable_over(parameter.states[k]) for k in range(parameter.states.size())]
            rows.append((parameter.name, variable_over(parameter.variable), states, parameter.t))
        return rows

    def set_state(self, str name not None, states, int64_t t):
        cdef vector[shared_ptr[cpp.Variable]] slots
        for state in states:
            slots.push_back(deref((<Variable?>state).variable).variable())
        deref(self.solver).set_state(name, slots, t)

    def zero_grad(self):
        deref(self.solver).zero_grad()

    def update(self, before, after):
        before, after = with_global_hooks(before, after, solver_pre_hooks, solver_post_hooks)
        deref(self.solver).update(cpp.solver_hooks(before, after))

    def weight_decay(self, rate, before, after):
        before, after = with_global_hooks(before, after, solver_pre_hooks, solver_post_hooks)
        deref(self.solver).weight_decay(to_number(rate, "decay_rate"), cpp.solver_hooks(before, after))

    def scale_grad(self, scale, before, after):
        before, after = with_global_hooks(before, after, solver_pre_hooks, solver_post_hooks)
        deref(self.solver).scale_grad(to_number(scale, "scale"), cpp.solver_hooks(before, after))

    def clip_grad_by_norm(self, limit, before, after):
        before, after = with_global_hooks(before, after, solver_pre_hooks, solver_post_hooks)
        deref(self.solver).clip_grad_by_norm(to_number(limit, "clip_norm"), cpp.solver_hooks(before, after))

    def has_bad_grad(self, bint infinite, bint nan, before, after):
        before, after = with_global_hooks(before, after, solver_pre_hooks, solver_post_hooks)
        return deref(self.solver).has_bad_grad(infinite, nan, cpp.solver_hooks(before, after))
