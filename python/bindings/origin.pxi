# Where each node was built. Recording is kept cheap; nbla/graph/origins.py puts it into words when asked.


cdef extern from "Python.h":
    void* PyEval_GetFrame()
    void* PyEval_GetGlobals()


cdef str library_folder = ""
cdef dict wrapper_globals = {}
cdef object frame_at_depth = sys._getframe
cdef bint records_origins = True
# None, or a pair of the value outside and what was entered: a scope's name, or a weak reference to a module.
cdef Setting LAYER = Setting(None)
layer_setting = LAYER


def set_library_code(str folder not None, dict wrappers not None):
    """Code in files under ``folder`` is not the user's. ``wrappers`` are the generated functions' globals."""
    global library_folder, wrapper_globals
    library_folder, wrapper_globals = folder, wrappers


def set_records_origins(bint records):
    """For measuring what recording costs."""
    global records_origins
    records_origins = records


@cython.final
@cython.no_gc
cdef class NodeNotes:
    """A node's ``host_data``. It holds no frame and no module, since those may hold the node.

    It never changes, so the nodes that a loop builds at one place share it.
    """

    cdef dict tags
    cdef object layer, code
    cdef int instruction


cdef NodeNotes NO_NOTES = NodeNotes()
cdef enum:
    RECENT_NOTES = 509  # a prime, since offsets in bytecode are even
cdef shared_ptr[void] recent_notes[RECENT_NOTES]


cdef object running_frame():
    """That of the Python code that called into the bindings, or None."""
    cdef void* frame = PyEval_GetFrame()
    return <object>frame if frame != NULL else None


cdef object frame_past_wrapper():
    """Python makes an object of each frame that is asked for, and a wrapper's frame is new at every call."""
    if PyEval_GetGlobals() != <void*>wrapper_globals:
        return running_frame()
    try:
        return frame_at_depth(1)
    except ValueError:  # The wrapper is a thread's first function.
        return None


cdef NodeNotes notes_of(cpp.CgFunction* node):
    cdef NodeNotes notes = held(node.host_data)
    return NO_NOTES if notes is None else notes


cdef shared_ptr[void] new_notes(layer, code, int instruction, dict tags) except *:
    cdef NodeNotes notes = NodeNotes.__new__(NodeNotes)
    notes.layer, notes.code, notes.instruction, notes.tags = layer, code, instruction, tags
    return cpp.hold(notes)


cdef int set_tags(cpp.CgFunction* node, dict tags) except -1:
    cdef NodeNotes notes = notes_of(node)
    node.host_data = new_notes(notes.layer, notes.code, notes.instruction, tags)
    return 0


cdef int record_origin(cpp.CgFunction* node) except -1:
    cdef int instruction = 0
    layer, code = LAYER.get(), None
    frame = cpp.frame_outside(frame_past_wrapper(), library_folder)
    if frame is not None:
        code, instruction = cpp.code_of(frame), cpp.instruction_of(frame)
    cdef size_t slot = ((<size_t><void*>code >> 4) + instruction) % RECENT_NOTES
    cdef NodeNotes last = held(recent_notes[slot])
    if last is None or last.code is not code or last.instruction != instruction or last.layer is not layer:
        node.host_data = new_notes(layer, code, instruction, None)
        recent_notes[slot] = node.host_data
    else:
        node.host_data = recent_notes[slot]
    return 0


cdef int add_origin(shared_ptr[cpp.CgFunction] node, string& message) except -1:
    cdef bytes text = provided.origin_note(wrap_node(node)).encode(errors="backslashreplace")
    message.append(<const char*>text)
    return 0
