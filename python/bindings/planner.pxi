# The planner's settings and reports. nbla.graph.planning and nbla.explain are their public faces.

# In the order of PlanMode.
cdef tuple PLAN_MODES = ("off", "auto", "always")


def get_plan_mode():
    return PLAN_MODES[<int>cpp.plan_settings().mode]


def set_plan_mode(mode):
    if mode not in PLAN_MODES:
        raise ValueError(f"the plan mode (NBLA_PLAN) must be 'off', 'auto' or 'always', got {mode!r}")
    cpp.plan_settings().mode = <cpp.PlanMode><int>PLAN_MODES.index(mode)


def get_precision():
    return <int>cpp.inference_precision()


def set_precision(int number):
    if not 0 <= number <= 2:
        raise ValueError(f"there is no precision with the number {number}")
    cpp.set_inference_precision(<cpp.Precision>number)


def get_memory_budget():
    return cpp.memory_budget()


def exchange_thread_budget(int64_t size):
    return cpp.exchange_thread_budget(size)


def set_memory_budget(int64_t size):
    cpp.plan_settings().options.budget = size


def pass_names():
    return cpp.pass_names()


def disable_passes(names):
    known, bits = pass_names(), 0
    for name in names:
        if name not in known:
            raise ValueError(f"a pass (NBLA_DISABLE_PASSES) must be one of {', '.join(known)}, got {name!r}")
        bits |= 1 << known.index(name)
    cpp.plan_settings().options.disabled_passes = bits


def plans_made():
    return cpp.plans_made()


def save_plan_history(Variable parameter not None):
    """Numbers that decide which graphs over the parameter are planned (exec/plan/resuming.hpp)."""
    return cpp.save_history(deref(parameter.variable).variable())


def restore_plan_history(Variable parameter not None, list history not None):
    cpp.restore_history(deref(parameter.variable).variable(), history)


cdef dict from_call_report(cpp.CallReport& call):
    return {
        "backward": call.backward,
        "repeated": call.repeated,
        "function": call.owner,
        "ops": tuple(call.parts),
        "kernels": tuple(call.algorithms),
        "shape": tuple(call.shape),
        "seconds": call.seconds,
        "flops": call.flops,
        "precision": call.precision,
        "node": wrap_node(call.node) if call.node.get() else None,
    }


cdef tuple from_task_times(cpp.TaskTimes& times):
    return times.serial, times.jobs, [from_task_times(times.halves[i]) for i in range(times.halves.size())]


cdef tuple from_call_recordings(cpp.CallRecordings& call):
    return call.bytes, [from_task_times(call.runs[i]) for i in range(call.runs.size())]


def record_tasks(int threads, work):
    """Call ``work`` with its kernels cut for so many threads, and time their tasks on this one."""
    cdef unique_ptr[cpp.TaskRecorder] recorder
    recorder.reset(new cpp.TaskRecorder(threads))
    work()
    cdef cpp.TaskTimes times = deref(recorder).take()
    return from_task_times(times)


def measure_job_round_trip():
    return cpp.measure_job_round_trip()


def plan_report(
    Variable variable not None, clear_buffer, clear_no_need_grad, bint timed, recorded_threads=()
):
    if variable.parent is None:
        raise RuntimeError("explain: the variable is not the output of a function")
    cdef cpp.Clearing clearing = to_clearing(clear_buffer, clear_no_need_grad)
    if clear_buffer is None and clear_no_need_grad is None:
        clearing = cpp.likely_clearing(deref(variable.variable))
    cdef cpp.Report report = cpp.report(variable.variable, clearing, timed, recorded_threads)
    return {
        "calls": [from_call_report(report.calls[i]) for i in range(report.calls.size())],
        "blocks": report.blocks,
        "arena_bytes": report.arena_bytes,
        "separate_bytes": report.separate_bytes,
        "recordings": [from_call_recordings(report.recordings[i]) for i in range(report.recordings.size())],
    }
