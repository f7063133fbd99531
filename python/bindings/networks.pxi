# nnabla's rules for the networks in model files. src/cpp/model/network has them, and says what each does.
# A declaration is a dictionary with the fields of the struct.

cdef extern from "model/network/topology.hpp" namespace "nbla::model":
    cdef struct Declaration:
        string name, type, controlled_loop
        vector[string] loops, inputs, outputs
        int64_t bytes
        int source

    cdef struct Declarations:
        cpp_map[string, int64_t] rounds
        vector[Declaration] variables, functions

    cdef cppclass CoreTopology "nbla::model::Topology":
        CoreTopology(Declarations) except +translate
        int parent(string) except +translate
        vector[string] ends(vector[string]) except +translate
        vector[string] ancestors(vector[string], vector[string]) except +translate
        vector[int] order(vector[string], vector[string]) except +translate
        vector[string] touched(vector[string], vector[string]) except +translate
        vector[string] needed_by_section(vector[string], vector[string]) except +translate
        void require_sources(vector[string], vector[string]) except +translate
        void check_executor(string, string, cpp_bool) except +translate

    Declarations core_unrolled "nbla::model::unrolled"(Declarations) except +translate
    vector[vector[string]] core_names_in_every_round "nbla::model::names_in_every_round"(
        Declarations, vector[string]) except +translate


cdef extern from "model/network/calls.hpp" namespace "nbla::model":
    cdef cppclass NamedArguments:
        pass

    cdef cppclass CompletedCall:
        cpp.IntList input_places, batch_axes
        cpp.Arguments arguments
        int outputs

    NamedArguments named_arguments(const cpp.OpInfo&, cpp.Arguments) except +translate
    cpp.IntList input_places(NamedArguments, cpp.IntList) except +translate
    shared_ptr[cpp.CgVariable] updated_statistic(NamedArguments, int, shared_ptr[cpp.CgVariable])
    void core_require_zero_defaults "nbla::model::require_zero_defaults"(
        const cpp.OpInfo&, string) except +translate
    CompletedCall core_complete_call "nbla::model::complete_call"(
        const cpp.OpInfo&, cpp.Arguments, cpp.IntList, cpp.Shape, int, int64_t) except +translate
    cpp_bool core_works_as_in_training "nbla::model::works_as_in_training"(NamedArguments, int)


cdef extern from "model/network/values.hpp" namespace "nbla::model":
    cdef struct Distribution:
        string law
        double scale

    Distribution core_initializer_distribution "nbla::model::initializer_distribution"(
        string, cpp.Shape, string, double) except +translate
    Distribution core_generator_distribution "nbla::model::generator_distribution"(
        string, double) except +translate
    void core_require_batch_fits "nbla::model::require_batch_fits"(
        string, cpp.Shape, string, cpp.Shape) except +translate


def unrolled(network):
    return core_unrolled(network)


def names_in_every_round(network, variables):
    return core_names_in_every_round(network, variables)


cdef class Topology:
    cdef unique_ptr[CoreTopology] core

    def __cinit__(self, network):
        cdef Declarations declared = network
        self.core.reset(new CoreTopology(declared))

    def parent(self, variable):
        position = deref(self.core).parent(variable)
        return None if position < 0 else position

    def ends(self, stops=()):
        return deref(self.core).ends(stops)

    def ancestors(self, ends, given=()):
        return deref(self.core).ancestors(ends, given)

    def order(self, ends, given=()):
        return deref(self.core).order(ends, given)

    def touched(self, ends, given):
        return deref(self.core).touched(ends, given)

    def needed_by_section(self, results, sources):
        return deref(self.core).needed_by_section(results, sources)

    def require_sources(self, needed, sources):
        deref(self.core).require_sources(needed, sources)

    def check_executor(self, name, repeat_evaluation_type, need_back_propagation):
        deref(self.core).check_executor(name, repeat_evaluation_type, need_back_propagation)


cdef cpp.Arguments arguments_by_name(OpType op, arguments) except *:
    values = tuple([arguments[name] for name in op.argument_names])
    return to_arguments(op.info.function_name, op.info.arguments, values)


cdef list at_places(inputs, cpp.IntList places):
    return [None if place < 0 else inputs[place] for place in from_integers(places)]


cdef list inputs_with_absent(const cpp.Op* op, list inputs):
    cdef cpp.IntList ranks = to_integers([x.ndim for x in inputs])
    return at_places(inputs, input_places(named_arguments(op.info(), op.arguments()), ranks))


def complete_call(OpType op not None, written, inputs, output_shape, int outputs, int64_t saved_batch_size):
    """The op's inputs, the stored statistics among them by position, and the other fields of the result."""
    cdef cpp.IntList ranks = to_integers([x.ndim for x in inputs])
    cdef CompletedCall call = core_complete_call(
        op.info[0], arguments_by_name(op, written), ranks, to_shape(output_shape), outputs, saved_batch_size)
    cdef NamedArguments named = named_arguments(op.info[0], call.arguments)
    cdef shared_ptr[cpp.CgVariable] stored
    placed, statistics = at_places(inputs, call.input_places), {}
    for position, x in enumerate(placed):
        if isinstance(x, Variable):
            stored = updated_statistic(named, position, (<Variable>x).variable)
            if stored.get():
                statistics[position] = wrap_variable(stored)
    arguments = from_arguments(op.info.arguments, call.arguments)
    return placed, statistics, arguments, from_integers(call.batch_axes), call.outputs


def require_zero_defaults(OpType op not None, block):
    core_require_zero_defaults(op.info[0], block)


def works_as_in_training(OpType op not None, arguments, int input_count):
    cdef cpp.Arguments values = arguments_by_name(op, arguments)
    return core_works_as_in_training(named_arguments(op.info[0], values), input_count)


def initializer_distribution(parameter, shape, kind, double multiplier):
    return core_initializer_distribution(parameter, to_shape(shape), kind, multiplier)


def generator_distribution(kind, double multiplier):
    return core_generator_distribution(kind, multiplier)


def require_batch_fits(name, wanted, column, found):
    core_require_batch_fits(name, to_shape(wanted), column, to_shape(found))
