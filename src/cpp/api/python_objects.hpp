// Between C++ and Python objects, for the headers of pybind11 and nanobind.
#pragma once

#include "api/python_api.hpp"
#include "api/version.hpp"
#include "nbla/custom_op.hpp"

namespace nbla::api {

// Null, with a Python exception set, on failure.
inline const PythonApi* import_python_api() {
  const auto* api = static_cast<const PythonApi*>(PyCapsule_Import(python_api_name, 0));
  if (!api || std::string_view(api->version) == NBLA_VERSION) return api;
  PyErr_Format(PyExc_ImportError,
               "this extension was built for nbla %s, but nbla %s is installed. Build it again.",
               NBLA_VERSION, api->version);
  return nullptr;
}

// These give false if the object is of another type.

inline bool from_python(const PythonApi& api, PyObject* object, CgVariablePtr& variable) {
  return api.to_variable(object, variable);
}

inline bool from_python(const PythonApi& api, PyObject* object, VariablePtr& slot) {
  CgVariablePtr variable;
  if (api.to_variable(object, variable)) slot = variable->variable();
  return variable != nullptr;
}

inline bool from_python(const PythonApi& api, PyObject* object, NdArrayPtr& array) {
  return api.to_array(object, array);
}

// These give a new reference; or null, with a Python exception set. A null pointer becomes None.

inline PyObject* to_python(const PythonApi& api, const CgVariablePtr& variable) {
  return variable ? api.from_variable(variable) : Py_NewRef(Py_None);
}

inline PyObject* to_python(const PythonApi& api, const VariablePtr& slot) {
  return to_python(api, slot ? make_shared<CgVariable>(slot) : nullptr);
}

inline PyObject* to_python(const PythonApi& api, const NdArrayPtr& array) {
  return array ? api.from_array(array) : Py_NewRef(Py_None);
}

template <class Items, class Convert>
PyObject* to_tuple(const Items& items, Convert convert) {
  PyObject* tuple = PyTuple_New(std::ssize(items));
  for (Py_ssize_t i = 0; tuple && i < std::ssize(items); ++i) {
    PyObject* const item = convert(items[i]);
    if (!item || PyTuple_SetItem(tuple, i, item) != 0) Py_CLEAR(tuple);
  }
  return tuple;
}

inline PyObject* to_python(const PythonApi&, const core::Shape& shape) {
  return to_tuple(shape, PyLong_FromLongLong);
}

inline PyObject* to_python(const PythonApi& api, const OpOutputs& outputs) {
  const auto convert = [&](const CgVariablePtr& output) { return to_python(api, output); };
  return outputs.size() == 1 ? convert(outputs[0]) : to_tuple(outputs, convert);
}

inline PyObject* to_python(const PythonApi& api, const CustomOp& op) {
  ops::Arguments defaults;
  for (const auto& [name, initial] : op.definition().arguments) defaults.push_back(initial);
  return api.op_function(ops::find_op(op.definition().name), defaults);
}

}  // namespace nbla::api
