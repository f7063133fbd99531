# While a program is captured, shapes hold sizes that remember how they were computed. The bindings tell the
# capture, which is nbla/graph/capture.py, wherever such a size goes in or comes out.


cdef class Symbolic:
    """The base of those sizes."""


cdef int active_captures = 0  # in all threads, so that other programs pay for one comparison
cdef list OPEN_CAPTURES = []
cdef object CAPTURE = contextvars.ContextVar("capture")


cpdef current_capture():
    return get_value(CAPTURE, None) if active_captures else None


@contextlib.contextmanager
def capturing(capture):
    global active_captures
    token = CAPTURE.set(capture)
    OPEN_CAPTURES.append(capture)
    active_captures += 1
    try:
        yield
    finally:
        active_captures -= 1
        OPEN_CAPTURES.remove(capture)
        CAPTURE.reset(token)


cdef int fix_shape(tensor) except -1:
    """For a use that shows the shape as plain numbers, or shows values that may follow from sizes."""
    if active_captures:
        for capture in tuple(OPEN_CAPTURES):
            capture.fix_values(tensor)
    return 0


cdef int fix_in_other_captures(tensors) except -1:
    """A capture follows its sizes only on its own thread. Anywhere else they are plain numbers."""
    for capture in tuple(OPEN_CAPTURES):
        if capture is not current_capture():
            for tensor in tensors:
                capture.fix_values(tensor)
    return 0


cdef tuple captured_shape(tensor, tuple shape):
    fix_in_other_captures((tensor,))
    capture = current_capture()
    return shape if capture is None else capture.shape_of(tensor, shape)


def plain_shape(Tensor tensor not None):
    """The shape in the example. This leaves no guard."""
    return tuple(from_integers(tensor.sizes()[0]))
