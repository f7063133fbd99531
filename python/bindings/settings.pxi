# Contexts, the settings that each thread has, and the switches that hold for the whole process.


cdef object NO_OWN_VALUE = object()


@cython.final
cdef class Setting:
    """A value that all threads share, but for those that have given it one of their own.

    An asyncio task counts as a thread, and starts with the values of its creator.
    """

    cdef public object shared
    cdef object own
    cdef bint was_ever_own  # Python caches the lookup of a context variable only where it has a value.

    def __init__(self, shared):
        self.shared = shared
        self.own = contextvars.ContextVar("setting")

    cpdef get(self):
        value = get_value(self.own, NO_OWN_VALUE) if self.was_ever_own else NO_OWN_VALUE
        return self.shared if value is NO_OWN_VALUE else value

    def set(self, value):
        """Change the value that this thread sees: its own if it has one, and else the shared one."""
        if get_value(self.own, NO_OWN_VALUE) is NO_OWN_VALUE:
            self.shared = value
        else:
            self.own.set(value)

    cpdef exchange(self, value):
        """Give this thread a value of its own. Passing the result to another call undoes that."""
        before = get_value(self.own, NO_OWN_VALUE)
        self.was_ever_own = True
        self.own.set(value)
        return before

    @contextlib.contextmanager
    def within(self, value):
        """Give this thread a value of its own for the length of a ``with`` block."""
        before = self.exchange(value)
        try:
            yield
        finally:
            self.exchange(before)


cdef class Context:
    """Where functions run, and in what precision they store their results."""

    cdef object backends
    cdef public object array_class
    cdef str device
    cdef cpp.ContextPtr converted  # Kept while the fields stay the same, to spare each call the work.

    def __init__(self, backend=None, array_class="", device_id="0"):
        self.array_class = array_class
        self.device = str(device_id)
        self.backend = ["cpu:float"] if backend is None else backend

    @property
    def backend(self):
        """Entries such as ``"cpu:half"``, best first."""
        return self.backends

    @backend.setter
    def backend(self, backend):
        self.backends = [backend] if isinstance(backend, str) else backend
        self.converted.reset()

    @property
    def device_id(self):
        """The number of the device, as text."""
        return self.device

    @device_id.setter
    def device_id(self, device_id):
        self.device = str(device_id)
        self.converted.reset()

    def __getitem__(self, key):
        if key not in ("backend", "array_class", "device_id"):
            raise KeyError(key)
        return getattr(self, key)

    def __reduce__(self):
        return Context, (list(self.backend), self.array_class, self.device)

    def __repr__(self):
        fields = f"backend={self.backend!r}, array_class={self.array_class!r}, device_id={self.device!r}"
        return f"Context({fields})"


cdef cpp.ContextPtr to_context(Context context) except *:
    cdef cpp.Context result
    if context is None:
        return current_settings().context
    result.backend = context.backend
    result.array_class = context.array_class
    result.device_id = context.device_id
    return cpp.new_context(result)


cdef Context from_context(cpp.ContextPtr context):
    return Context(context.get().backend, context.get().array_class, context.get().device_id)


def checked_context(Context context not None):
    """The context itself, with any change within its list of backends taken in."""
    context.converted = to_context(context)
    return context


cdef Setting CONTEXT = Setting(Context())
cdef Setting AUTO_FORWARD = Setting(False), NO_GRAD = Setting(False), RECOMPUTE = Setting(False)
context_setting, auto_forward_setting = CONTEXT, AUTO_FORWARD
no_grad_setting, recompute_setting = NO_GRAD, RECOMPUTE


cdef cpp.Settings current_settings() except *:
    cdef cpp.Settings settings
    cdef Context context = CONTEXT.get()
    if not context.converted.get():
        context.converted = to_context(context)
    settings.context = context.converted
    settings.auto_forward = AUTO_FORWARD.get()
    settings.no_grad = NO_GRAD.get()
    settings.recompute = RECOMPUTE.get()
    return settings


def set_function_seed(uint64_t seed, uint64_t draws=0):
    """Restart the stream of the functions with ``seed=-1``, as it is after ``draws`` draws."""
    (&cpp.shared_random_stream())[0] = cpp.RandomStream(seed, draws)


def get_function_seed():
    """The arguments with which `set_function_seed` would go on from here."""
    cdef cpp.RandomKey key = cpp.shared_random_stream().upcoming()
    return key.seed, key.draw


def get_num_threads():
    """How many threads the kernels use, the caller's included."""
    return cpp.thread_count()


cdef bint threads_were_set = False


def set_num_threads(int count):
    """Set how many threads the kernels use. Results do not depend on it."""
    global threads_were_set
    cpp.set_thread_count(count)
    threads_were_set = True


def num_threads_was_set():
    return threads_were_set


def usable_cores():
    """The cores of this process's affinity mask, capped by its cgroup's quota."""
    return cpp.usable_cores()


def cpu_features():
    """Whether the processor has each of those that matter beyond the instruction set."""
    return {
        cpp.feature_name(<cpp.Feature><int>i): cpp.cpu_has(<cpp.Feature><int>i)
        for i in range(cpp.feature_count)
    }


def supported_isas():
    return cpp.supported_isa_names()


def active_isa():
    return cpp.active_isa_name()


def select_isa(str name not None):
    cpp.select_isa(name)


def clear_memory_cache():
    cpp.clear_memory_cache()


def memory_use():
    """Bytes of large arrays: ``live``, ``cached`` for reuse, and the ``peak`` of the live ones."""
    return cpp.memory_use()


cdef class AlgorithmLog:
    """A context manager whose ``names`` lists the algorithms that this thread's kernels chose within it."""

    cdef unique_ptr[cpp.AlgorithmLog] log
    cdef readonly list names

    def __enter__(self):
        self.log.reset(new cpp.AlgorithmLog())
        return self

    def __exit__(self, *exception):
        if self.log.get():
            self.names = deref(self.log).names
        self.log.reset()


# Hooks for every call, by key. They wrap the hooks that a call is given.
function_pre_hooks, function_post_hooks, solver_pre_hooks, solver_post_hooks = {}, {}, {}, {}


def in_turn(*hooks):
    """One hook that calls all those that are not None."""
    present = [hook for hook in hooks if hook is not None]

    def call_each(*arguments):
        for hook in present:
            hook(*arguments)

    return call_each if present else None


cdef tuple with_global_hooks(before, after, dict always_before, dict always_after):
    if not always_before and not always_after:
        return before, after
    return in_turn(*always_before.values(), before), in_turn(after, *always_after.values())
