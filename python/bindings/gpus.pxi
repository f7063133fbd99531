# GPUs. nbla.devices.cuda and nbla.communicators are their public faces.


def gpu_count():
    return cpp.gpu_count()


def gpu_report():
    return cpp.gpu_report()


def uses_gpu(Context context not None):
    """Whether it names a GPU that is there. Warns, or raises, as a function under it would."""
    return cpp.uses_gpu(deref(to_context(context).get()))


def synchronize_gpu(Context context):
    """Wait for the context's GPU, which this starts if need be; with None, for all that have started."""
    if context is None:
        cpp.synchronize_devices()
    else:
        cpp.synchronize(cpp.device_for(deref(to_context(context).get())))


def clear_gpu_caches():
    cpp.clear_device_caches()


def gpu_memory_use(Context context not None):
    return cpp.device_memory_use(deref(to_context(context).get()))


def op_placements():
    """By class name, how often an op got a GPU's kernel, and how often it fell back to the CPU."""
    cdef cpp.OpPlacements placements = cpp.op_placements()
    return placements.on_device, placements.on_host


def gpu_holding(NdArray array not None):
    """The name of the GPU that has the array's values, or None."""
    cdef cpp.Device* device = deref(array.array).buffer().get().device()
    return device.name() if device else None


def gpu_identity(Context context not None):
    return cpp.gpu_of(deref(to_context(context).get())).identity()


def new_group_ticket(Context context not None):
    return cpp.gpu_of(deref(to_context(context).get())).new_group_ticket()


cdef class GpuGroup:
    """Collectives in place, on float32 arrays."""

    cdef unique_ptr[cpp.GpuGroup] group

    def __cinit__(self, Context context not None, str ticket not None, int position, int size):
        self.group.reset(new cpp.GpuGroup(deref(to_context(context).get()), ticket, position, size))

    def all_reduce(self, NdArray values not None):
        deref(self.group).all_reduce(deref(values.array))

    def reduce(self, NdArray values not None, int root):
        deref(self.group).reduce(deref(values.array), root)

    def broadcast(self, NdArray values not None, int root):
        deref(self.group).broadcast(deref(values.array), root)

    def all_gather(self, NdArray part not None, NdArray whole not None):
        deref(self.group).all_gather(deref(part.array), deref(whole.array))

    def reduce_scatter(self, NdArray whole not None, NdArray part not None):
        deref(self.group).reduce_scatter(deref(whole.array), deref(part.array))
