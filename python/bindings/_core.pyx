# cython: language_level=3, auto_pickle=False, binding=True
# cython: c_string_type=str
# cython: c_string_encoding=utf8
"""The C++ core, as Python sees it. One extension module, in a file for each class."""

cimport cpp
cimport cython
from cpp cimport translate
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.contextvars cimport get_value
from cpython.pycapsule cimport PyCapsule_CheckExact, PyCapsule_GetName
from cython.operator cimport dereference as deref
from libc.stdint cimport int64_t, uint64_t
from libcpp cimport bool as cpp_bool
from libcpp.map cimport map as cpp_map
from libcpp.memory cimport shared_ptr, unique_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

import contextlib
import contextvars
import numbers
import sys
import types

import numpy as np

cdef object provided = types.SimpleNamespace()


def provide(**functions):
    """Take the functions, written in Python, that methods here call. nbla/_wiring.py lists them."""
    vars(provided).update(functions)


include "capture.pxi"
include "arguments.pxi"
include "settings.pxi"
include "origin.pxi"
include "op_type.pxi"
include "tensor.pxi"
include "nd_array.pxi"
include "spill.pxi"
include "variable.pxi"
include "function.pxi"
include "networks.pxi"
include "planner.pxi"
include "deploy.pxi"
include "model_graph.pxi"
include "fixed_program.pxi"
include "solver.pxi"
include "gpus.pxi"
include "extensions.pxi"

cpp.install_host()
cpp.set_callbacks(cpp.Callbacks(call_hook, has_rule, apply_rule, run_method, add_origin))
