# While a program is captured, shapes hold sizes that remember how they were computed. The bindings tell the
# capture, which is nbla/graph/capture.py, wherever such a size goes in or comes out.


cdef class Symbolic:
    """The base of those sizes."""


cdef int active_captures = 0  # in all threads, so that other programs pay for one comparison
cdef object CAPTURE = contextvars.ContextVar("capture")


cpdef current_capture():
    return get_value(CAPTURE, None) if active_captures else None


@contextlib.contextmanager
def capturing(capture):
    global active_captures
    token = CAPTURE.set(capture)
    active_captures += 1
    try:
        yield
    finally:
        active_captures -= 1
        CAPTURE.reset(token)


cdef int fix_shape(tensor) except -1:
    """For a use that shows the shape as plain numbers."""
    if active_captures and (capture := current_capture()) is not None:
        capture.fix_shape(tensor)
    return 0
