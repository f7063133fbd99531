# The parts of the C++ core that the bindings use.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libcpp cimport bool
from libcpp.map cimport map
from libcpp.memory cimport shared_ptr, unique_ptr
from libcpp.string cimport string
from libcpp.utility cimport pair
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector


cdef extern from "bridge.hpp" namespace "nbla::python":
    void translate "nbla::python::translate_exception"()


cdef extern from "core/shape.hpp" namespace "nbla::core":
    cdef cppclass IntList:
        int size() const
        int64_t operator[](int64_t) const
        void push_back(int64_t) except +translate

    cdef cppclass FloatList:
        int size()
        double operator[](int64_t)
        void push_back(double) except +translate

    cdef cppclass Shape(IntList):
        Shape()
        Shape(IntList)
        int64_t count()
        bool operator==(Shape)


cdef extern from "core/copy.hpp" namespace "nbla::core":
    cdef enum class DType:
        float32

    const int dtype_count
    string to_text(DType)

    cdef cppclass Layout:
        Shape shape
        IntList strides
        bool is_contiguous()

        @staticmethod
        Layout dense(Shape)

    cdef cppclass View(Layout):
        View()
        View(Layout, DType, void*)
        DType dtype
        char* bytes()

    cdef cppclass Storage:
        pass

    cdef cppclass Tensor(View):
        Storage storage
        Tensor contiguous() except +translate
        Tensor stable() except +translate

    int64_t size_of(DType)
    void copy(View, View) except +translate


cdef extern from "core/allocator.hpp" namespace "nbla::core":
    cdef struct MemoryUse:
        int64_t live, cached, peak

    MemoryUse memory_use()
    void clear_memory_cache()


cdef extern from "core/device.hpp" namespace "nbla::core":
    cdef cppclass Device:
        string name() except +translate


cdef extern from "core/thread_pool.hpp" namespace "nbla::core":
    int thread_count() except +translate
    void set_thread_count(int) except +translate


cdef extern from "core/threads/task_recorder.hpp" namespace "nbla::core":
    cdef cppclass TaskTimes:
        double serial
        vector[vector[double]] jobs
        vector[TaskTimes] halves

    cdef cppclass TaskRecorder:
        TaskRecorder(int) except +translate
        TaskTimes take() except +translate

    double measure_job_round_trip() except +translate


cdef extern from "core/platform.hpp" namespace "nbla::core":
    int usable_cores() except +translate


cdef extern from "core/isa.hpp" namespace "nbla::core":
    string active_isa_name() except +translate
    void select_isa(string) except +translate
    vector[string] supported_isa_names() except +translate

    cdef cppclass AlgorithmLog:
        vector[string] names


cdef extern from "core/random_stream.hpp" namespace "nbla::core":
    cdef struct RandomKey:
        uint64_t seed, draw

    cdef cppclass RandomStream:
        RandomStream(uint64_t, uint64_t)
        RandomKey upcoming()

    RandomStream& shared_random_stream()


cdef extern from "core/spill.hpp" namespace "nbla::core":
    const size_t least_spilled_bytes

    cdef cppclass Bytes "std::string_view":
        Bytes()
        Bytes(const char*, size_t)

    cdef cppclass SpillFile:
        SpillFile(size_t) except +translate
        bool is_open()
        bool append(Bytes)
        Tensor map(Shape, DType) except +translate

    bool is_spilled(Storage)
    void spill(Tensor) except +translate


cdef extern from "core/missing_values.hpp" namespace "nbla::core":
    void mark_missing(SyncedArray&, string) except +translate


cdef extern from "core/nd_array.hpp" namespace "nbla":
    cdef cppclass Exposure "nbla::core::Exposure":
        Tensor tensor()
        void* expose_for_good()

    cdef cppclass SyncedArray:
        bool zeroing()
        bool cleared()
        bool holds_nothing()
        bool has_recipe "recipe().operator bool"()
        bool exposed()
        Device* device()
        uint64_t written_at()
        bool exposed_to_writes()
        void borrow(Tensor) except +translate

    cdef cppclass NdArray:
        Shape& shape()
        DType dtype()
        bool is_window()
        shared_ptr[SyncedArray] buffer()
        shared_ptr[NdArray] view(Shape) except +translate
        shared_ptr[NdArray] narrow(int64_t, int64_t, int64_t) except +translate
        Tensor read(DType) except +translate
        Tensor read(DType, Device*) except +translate
        void assign(Tensor) except +translate
        Tensor overwrite(DType) except +translate
        unique_ptr[Exposure] expose(DType) except +translate
        void fill(double) except +translate
        void zero() except +translate
        void clear()

    shared_ptr[NdArray] new_array "std::make_shared<nbla::NdArray>"(Shape) except +translate


cdef extern from "core/context.hpp" namespace "nbla":
    cdef cppclass Context:
        vector[string] backend
        string array_class, device_id

    cdef cppclass ContextPtr:
        ContextPtr()
        void reset()
        const Context* get()

    ContextPtr new_context "std::make_shared<const nbla::Context>"(Context) except +translate


cdef extern from "ops/base/op.hpp" namespace "nbla::ops":
    cdef enum class ArgumentType:
        boolean, integer, real, integers, reals, text

    cdef cppclass Argument:
        pass

    cdef cppclass Arguments:
        int size()
        Argument& operator[](int64_t)

    cdef struct ArgumentInfo:
        const char* name
        ArgumentType type

    cdef struct InputInfo:
        const char* name
        bool optional, variadic

    cdef cppclass ArgumentInfos "std::span<const nbla::ops::ArgumentInfo>":
        int size()
        const ArgumentInfo& operator[](int)

    cdef cppclass InputInfos "std::span<const nbla::ops::InputInfo>":
        int size()

    cdef cppclass OpInfo:
        const char* class_name
        const char* function_name
        InputInfos inputs
        ArgumentInfos arguments
        bool internal, no_gradient, random
        const InputInfo& input(int) const

    cdef cppclass Flags:
        int size()
        bool operator[](int64_t)
        void push_back(bool) except +translate

    cdef cppclass Reads:
        bool has_input(int)
        bool has_output(int)

    cdef cppclass Op:
        const OpInfo& info() const
        string label() const
        Arguments arguments() const

    cdef cppclass OpPtr:
        const Op* get()

    vector[const OpInfo*] registered_ops()
    OpPtr make_op(const OpInfo&, Arguments&) except +translate


cdef extern from "graph/walk.hpp" namespace "nbla":
    cdef cppclass Variable:
        Shape& shape()
        shared_ptr[NdArray] data()
        shared_ptr[NdArray] grad() except +translate
        void set_data(shared_ptr[NdArray]) except +translate
        void set_grad(shared_ptr[NdArray]) except +translate
        void reset_shape(Shape, bool) except +translate

    cdef cppclass CgFunction

    cdef cppclass CgVariable:
        string name()
        void set_name(string) except +translate
        bool persistent()
        void set_persistent(bool)
        bool recompute()
        void set_recompute(bool)
        shared_ptr[void] host_data
        shared_ptr[Variable]& variable()
        shared_ptr[CgFunction] parent()
        int rank()
        vector[shared_ptr[CgFunction]] consumers() except +translate
        bool need_grad()
        void set_need_grad(bool)
        void rewire_on(CgVariable&) except +translate
        void clear_parent()

    cdef cppclass Variables "nbla::graph::Variables":
        int size()
        shared_ptr[CgVariable]& operator[](int64_t)
        void push_back(shared_ptr[CgVariable]) except +translate

    cdef cppclass CgFunction:
        shared_ptr[void] host_data
        OpPtr op()
        ContextPtr context()
        int input_count()
        int visible_inputs()
        shared_ptr[CgVariable] connected_input(int)
        void set_active_inputs(Flags) except +translate
        int output_count()
        int visible_outputs()
        shared_ptr[Variable] output_slot(int)
        shared_ptr[CgVariable] output(int) except +translate
        void refresh() except +translate
        bool need_grad()
        bool is_alias()
        bool take_over(CgFunction&) except +translate
        int rank()
        Reads reads(Flags) except +translate

        @staticmethod
        shared_ptr[CgFunction] detached(OpPtr, Variables, Variables, ContextPtr) except +translate

    cdef cppclass NodeOptions "nbla::graph::NodeOptions":
        ContextPtr context
        int outputs
        vector[shared_ptr[NdArray]] targets

    cdef cppclass Walk "nbla::graph::Walk":
        vector[shared_ptr[CgFunction]] nodes

    Walk walk "nbla::graph::walk"(Variables) except +translate
    shared_ptr[Variable] new_slot "std::make_shared<nbla::Variable>"(shared_ptr[NdArray]) except +translate
    shared_ptr[CgVariable] new_variable "std::make_shared<nbla::CgVariable>"(
        shared_ptr[Variable]) except +translate


cdef extern from "exec/executor.hpp" namespace "nbla::exec":
    cdef enum class Clearing:
        nothing, all_but_saved, all

    cdef cppclass Settings:
        ContextPtr context
        bool auto_forward, no_grad, recompute

    cdef cppclass Hooks:
        pass

    cdef cppclass CustomRule "nbla::graph::CustomRule":
        pass

    cdef cppclass HostSettings:
        bool (*get)(Settings&) noexcept
        bool (*set)(const Settings&) noexcept

    HostSettings& host_settings()
    Variables call(OpPtr, Variables&, NodeOptions&, Settings&, bool) except +translate
    void try_to_restore(shared_ptr[CgVariable]&) except +translate
    void release_result(shared_ptr[CgVariable]&) except +translate
    void forward(Variables&, Clearing, Hooks) except +translate
    void backward(shared_ptr[CgVariable], shared_ptr[NdArray], bool, Hooks) except +translate
    Variables grad(Variables&, Variables&, Variables&, CustomRule, Settings&) except +translate
    void forward_alone(CgFunction&, bool) except +translate
    void backward_alone(shared_ptr[CgFunction], Flags) except +translate


cdef extern from "exec/plan/report.hpp" namespace "nbla::exec::plan":
    cdef enum class PlanMode "nbla::exec::plan::Mode":
        off, automatic, always

    cdef cppclass PlanOptions "nbla::exec::plan::Options":
        int64_t budget
        unsigned disabled_passes

    cdef cppclass PlanSettings "nbla::exec::plan::Settings":
        PlanMode mode
        PlanOptions options

    cdef cppclass CallReport:
        bool backward, repeated
        string owner
        vector[string] parts, algorithms
        vector[int64_t] shape
        double seconds, flops
        string precision
        shared_ptr[CgFunction] node

    cdef struct BlockReport:
        int64_t offset, bytes
        int first, last

    cdef cppclass CallRecordings:
        int64_t bytes
        vector[TaskTimes] runs

    cdef cppclass Report:
        vector[CallReport] calls
        vector[BlockReport] blocks
        int64_t arena_bytes, separate_bytes
        vector[CallRecordings] recordings

    PlanSettings& plan_settings "nbla::exec::plan::settings"()
    int64_t memory_budget()
    int64_t exchange_thread_budget(int64_t)
    vector[string] pass_names() except +translate
    int64_t plans_made()
    Clearing likely_clearing(CgVariable&) except +translate
    Report report(shared_ptr[CgVariable], Clearing, bool, vector[int]) except +translate


cdef extern from "exec/plan/resuming.hpp" namespace "nbla::exec::plan":
    vector[uint64_t] save_history(shared_ptr[Variable]) except +translate
    void restore_history(shared_ptr[Variable], vector[uint64_t]) except +translate


cdef extern from "dry_run.hpp" namespace "nbla::python":
    DType coming_dtype(shared_ptr[CgVariable]&) except +translate
    double forward_flops(CgFunction&) except +translate


cdef extern from "solvers/global_norm.hpp" namespace "nbla::solvers":
    double clip_by_global_norm(vector[shared_ptr[NdArray]]&, double) except +translate


ctypedef pair[string, shared_ptr[CgVariable]] NamedVariable


cdef extern from "ops/base/wide.hpp" namespace "nbla::ops":
    bool converts_unless_wide(const Op&, int)


cdef extern from "model/capture.hpp" namespace "nbla::model":
    cdef enum class Operation:
        pass

    cdef struct Term:
        Operation operation
        int64_t first, second, third

    cdef struct SizedNumber:
        int argument, element, term

    cdef cppclass FreeSize:
        string name
        int64_t example

    cdef cppclass Port:
        string name
        DType dtype
        Shape shape

    cdef cppclass NodeOutput "nbla::model::NodeOutput":
        int node, output

    cdef cppclass ModelNode "nbla::model::Node":
        const OpInfo* op
        Arguments arguments
        vector[NodeOutput] inputs
        vector[SizedNumber] sized

    cdef cppclass Variant:
        vector[ModelNode] nodes
        vector[NodeOutput] results
        vector[Term] terms
        vector[string] reasons

    cdef cppclass StoredArray:
        pass

    cdef cppclass ModelGraph:
        vector[FreeSize] free_sizes
        vector[Port] inputs, outputs
        vector[StoredArray] arrays
        vector[Variant] variants

    ctypedef const CgFunction* NodeAddress "const nbla::CgFunction*"
    ctypedef const NdArray* ArrayAddress "const nbla::NdArray*"
    ctypedef const void* Origin "const void*"

    cdef cppclass CapturedProgram:
        vector[NamedVariable] inputs, outputs
        vector[Term] terms
        vector[string] reasons
        vector[shared_ptr[CgVariable]] measured
        unordered_map[NodeAddress, vector[SizedNumber]] sized_arguments
        unordered_map[ArrayAddress, vector[SizedNumber]] sized_leaves

    cdef cppclass Trial "nbla::model::Capture::Trial":
        int reason
        vector[Shape] shapes

    cdef cppclass Capture:
        ModelGraph graph
        vector[Tensor] arrays
        bool takes_anything
        vector[Origin] origins
        void add_variant(CapturedProgram&) except +translate
        Trial try_sizes(int, vector[int64_t]) except +translate


cdef extern from "exec/plan/rounding.hpp" namespace "nbla::exec::plan":
    cdef enum class Precision "nbla::core::Precision":
        pass

    Precision inference_precision()
    void set_inference_precision(Precision)


cdef extern from "model/narrowing.hpp" namespace "nbla::model":
    cdef struct RoundableWeight:
        int64_t array, elements
        int axis
        unsigned long long key
        Precision precision

    vector[RoundableWeight] roundable_weights(ModelGraph&, vector[Tensor]&) except +translate
    void round_weights(ModelGraph&, vector[Tensor]&, vector[RoundableWeight]&, bool, bool) except +translate


cdef extern from "model/caches.hpp" namespace "nbla::model":
    void narrow_caches(ModelGraph&) except +translate


cdef extern from "model/stored_levels.hpp" namespace "nbla::model":
    void store_levels(ModelGraph&, vector[Tensor]&) except +translate


cdef extern from "core/features.hpp" namespace "nbla::core":
    cdef enum class Feature:
        pass

    const int feature_count
    bool cpu_has(Feature)
    const char* feature_name(Feature)


cdef extern from "runtime/session.hpp" namespace "nbla::model":
    cdef cppclass FileContents:
        string head
        vector[Tensor] arrays

    cdef cppclass CompiledModel:
        CompiledModel(ModelGraph, vector[Tensor]) except +translate
        const ModelGraph& graph() const
        Tensor array(int64_t) except +translate

    cdef cppclass Session:
        Session(shared_ptr[const CompiledModel]) except +translate
        Session(string, string) except +translate
        Session(const char*, size_t) except +translate
        const ModelGraph& graph()
        shared_ptr[const CompiledModel] model()
        void run(vector[View]) except +translate
        void grow_state_in_place() except +translate
        vector[Tensor] take_results() except +translate
        bool has_plan_for(vector[View]) except +translate
        bool try_to_plan(vector[View]) except +translate

    const int64_t array_alignment
    FileContents encode(ModelGraph&, vector[Tensor]&) except +translate
    string encode_trailer(int64_t) except +translate


cdef extern from "runtime/state.hpp" namespace "nbla::model":
    bool is_growing_state(const void*)


cdef extern from "model_graph.hpp" namespace "nbla::python":
    cdef cppclass TensorType "nbla::core::TensorType":
        Shape shape
        DType dtype

    cdef cppclass Types "nbla::ops::Types":
        int size()
        TensorType& operator[](int64_t)

    cdef cppclass OptionalType:
        bool is_given
        TensorType type

    cdef cppclass FixedGraph:
        vector[ModelNode] nodes
        vector[Types] types
        vector[NodeOutput] results

    bool is_formula(const Op&)
    FixedGraph graph_of_call(OpPtr, vector[OptionalType]&) except +translate
    FixedGraph graph_of_expansion(OpPtr, vector[OptionalType]&) except +translate
    FixedGraph graph_at_sizes(const ModelGraph&, int, vector[int64_t]&) except +translate


cdef extern from "solvers/solver.hpp" namespace "nbla":
    cdef cppclass StateNames "std::span<const char* const>":
        int size()
        const char* operator[](int)

    cdef cppclass RuleInfo "nbla::solvers::RuleInfo":
        const char* name
        ArgumentInfos arguments

    cdef cppclass SolverParameter "nbla::Solver::Parameter":
        string name
        shared_ptr[Variable] variable
        vector[shared_ptr[Variable]] states
        int64_t t

    cdef cppclass SolverHooks "nbla::Solver::Hooks":
        pass

    cdef cppclass Solver:
        Solver(string, Arguments) except +translate
        const RuleInfo& rule()
        StateNames state_names()
        bool weight_decay_is_fused()
        Arguments arguments()
        double learning_rate()
        void set_learning_rate(double)
        void set_parameter(string, shared_ptr[Variable], bool) except +translate
        void remove_parameter(string) except +translate
        void clear_parameters()
        vector[SolverParameter] parameters() except +translate
        void set_state(string, vector[shared_ptr[Variable]], int64_t) except +translate
        void zero_grad() except +translate
        void update(SolverHooks) except +translate
        void weight_decay(double, SolverHooks) except +translate
        void scale_grad(double, SolverHooks) except +translate
        void clip_grad_by_norm(double, SolverHooks) except +translate
        bool has_bad_grad(bool, bool, SolverHooks) except +translate

        @staticmethod
        RuleInfo find_rule(string) except +translate


cdef extern from "bridge.hpp" namespace "nbla::python":
    cdef struct Callbacks:
        int (*call_hook)(object, shared_ptr[CgFunction]) except -1
        int (*has_rule)(object, shared_ptr[CgFunction]) except -1
        int (*apply_rule)(object, shared_ptr[CgFunction], Variables&, Variables&) except -1
        int (*run_method)(object, const char*, Variables&, Variables&, Flags&, Flags&) except -1
        int (*add_origin)(shared_ptr[CgFunction], string&) except -1

    cdef struct PythonApi "nbla::api::PythonApi":
        bool (*to_variable)(object, shared_ptr[CgVariable]&) noexcept
        bool (*to_array)(object, shared_ptr[NdArray]&) noexcept
        object (*from_variable)(const shared_ptr[CgVariable]&)
        object (*from_array)(const shared_ptr[NdArray]&)
        object (*op_function)(const OpInfo&, const Arguments&)

    object python_api_capsule(PythonApi&)
    void install_host()
    void remove_len_attribute(object) except +translate
    void inherit_len(object, object)
    object frame_outside(object, object)
    object code_of(object)
    int instruction_of(object)
    void set_callbacks(Callbacks)
    shared_ptr[void] hold(object) except +translate
    Tensor borrowed_tensor(Shape, DType, void*, object) except +translate
    Hooks function_hooks(object, object) except +translate
    void watch_gradients(Hooks&, vector[shared_ptr[NdArray]], object) except +translate
    SolverHooks solver_hooks(object, object) except +translate
    CustomRule custom_rule(object) except +translate
    OpPtr python_function_op(object, string, int) except +translate
    PyObject* python_function_of(const Op&)
    void push_argument[T](Arguments&, T) except +translate
    T argument_as[T](Argument&)


cdef extern from "ops/base/accelerator.hpp" namespace "nbla::ops":
    cdef cppclass Accelerator(Device):
        string identity() except +translate
        string new_group_ticket() except +translate

    cdef cppclass OpPlacements:
        map[string, int64_t] on_device, on_host

    OpPlacements op_placements() except +translate


cdef extern from "graph/devices.hpp" namespace "nbla::graph":
    bool uses_gpu(const Context&) except +translate
    Accelerator* device_for(const Context&) except +translate
    int gpu_count() except +translate
    vector[string] gpu_report() except +translate


cdef extern from "dlpack.hpp" namespace "nbla::python":
    int gpu_number_of(const NdArray&) except +translate
    Py_ssize_t gpu_stream(int) except +translate
    object new_gpu_capsule(NdArray&, Py_ssize_t, bint) except +translate
    bint is_gpu_capsule(object)
    Tensor borrow_gpu_capsule(object) except +translate


cdef extern from "gpus.hpp" namespace "nbla::python":
    Accelerator& gpu_of(const Context&) except +translate
    void synchronize(Device*) except +translate
    void synchronize_devices() except +translate
    void clear_device_caches() except +translate
    MemoryUse device_memory_use(const Context&) except +translate
    void move_array(NdArray&, DType, const Context&) except +translate

    cdef cppclass GpuGroup:
        GpuGroup(const Context&, string, int, int) except +translate
        void all_reduce(NdArray&) except +translate
        void reduce(NdArray&, int) except +translate
        void broadcast(NdArray&, int) except +translate
        void all_gather(NdArray&, NdArray&) except +translate
        void reduce_scatter(NdArray&, NdArray&) except +translate


cdef extern from "fixed_program.hpp" namespace "nbla::python":
    cdef cppclass ValueIds "nbla::exec::plan::Ids":
        int size()
        int operator[](int64_t)

    cdef cppclass ProgramStep "nbla::exec::plan::Step":
        OpPtr op
        const char* owner
        ValueIds inputs, outputs

    cdef cppclass PlannerProgram "nbla::exec::plan::Program":
        vector[ProgramStep] steps

    cdef cppclass OffsetLayout "nbla::core::Layout":
        Shape shape
        IntList strides
        int64_t offset

    cdef cppclass ScalarFormula:
        vector[ProgramStep] steps
        vector[int] results

    cdef cppclass FixedProgram:
        FixedProgram(const CompiledModel&, vector[int64_t]) except +translate
        PlannerProgram program
        vector[int] inputs, results
        int value_count()
        Shape shape_of(int)
        DType dtype_of(int)
        bool is_constant(int)
        bool is_view(int)
        vector[vector[int]] fused_steps() except +translate
        ScalarFormula formula(int) except +translate
        bool apply_view(int, OffsetLayout&) except +translate
        vector[Tensor] evaluate(vector[int], vector[View], vector[int]) except +translate

    vector[int64_t] arena_offsets(vector[vector[int64_t]], int64_t) except +translate
