// The C++ side of the bindings: what Cython cannot say, such as closures and exceptions that cross the core.
#pragma once

#include <Python.h>

#include "api/python_api.hpp"
#include "exec/executor.hpp"
#include "solvers/solver.hpp"

namespace nbla::python {

using graph::Variables;

// Thrown through the core while a Python exception is pending.
struct PythonError {};

// Call inside a catch block. Sets the Python exception that matches the C++ one.
void translate_exception();

// Gives the core the GIL, Ctrl-C, warnings and the log.
void install_host();

// Fills in the rest of `api`, which must live for good, and wraps it for other extension modules.
PyObject* python_api_capsule(api::PythonApi& api);

// A reference to a Python object that C++ can copy and drop, on any thread and at any time.
std::shared_ptr<void> hold(PyObject* object);

// Takes the attribute `__len__` from a type. `len` goes on working, since it calls the type's slot.
void remove_len_attribute(PyObject* type);
// Python fills a subclass's slots from attributes, so it would miss that one.
void inherit_len(PyObject* subclass, PyObject* base);

// These run for every node that is built, where attribute lookups would cost several percent. The objects
// that they return are new references. From the frame `start` outwards, the first whose file is not under
// `folder`, or None.
PyObject* frame_outside(PyObject* start, PyObject* folder);
PyObject* code_of(PyObject* frame);   // frame.f_code
int instruction_of(PyObject* frame);  // frame.f_lasti

// Contiguous memory that lives as long as `owner`.
core::Tensor borrowed_tensor(const core::Shape& shape, core::DType dtype, void* memory, PyObject* owner);

// Cython functions that call back into Python. Each returns -1 with an exception set on failure.
struct Callbacks {
  int (*call_hook)(PyObject* hook, CgFunctionPtr node);
  int (*has_rule)(PyObject* rules, CgFunctionPtr node);
  int (*apply_rule)(PyObject* rules, CgFunctionPtr node, Variables& output_gradients, Variables& gradients);
  // Calls a method of a PythonFunction; the flags are empty except for backward_impl.
  int (*run_method)(PyObject* function, const char* method, Variables& inputs, Variables& outputs,
                    ops::Flags& wanted, ops::Flags& accumulate);
  // Appends where the node was built to the message of an error.
  int (*add_origin)(CgFunctionPtr node, std::string& message);
};
void set_callbacks(const Callbacks& callbacks);

// A hook that is None is left out.
exec::Hooks function_hooks(PyObject* before, PyObject* after);
// Makes a backward pass call `on_final(index)` for each of the arrays.
void watch_gradients(exec::Hooks& hooks, std::vector<NdArrayPtr> arrays, PyObject* on_final);
Solver::Hooks solver_hooks(PyObject* before, PyObject* after);
graph::CustomRule custom_rule(PyObject* rules);

ops::OpPtr python_function_op(PyObject* function, std::string name, int outputs);
// The PythonFunction behind an op, as a borrowed reference; None for any other op.
PyObject* python_function_of(const ops::Op& op);

// Cython cannot name alternatives of a variant.
template <class T>
void push_argument(ops::Arguments& arguments, T value) {
  arguments.emplace_back(std::in_place_type<T>, std::move(value));
}
template <class T>
T argument_as(const ops::Argument& argument) {
  return std::get<T>(argument);
}

}  // namespace nbla::python
