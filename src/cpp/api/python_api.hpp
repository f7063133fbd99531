// What the module nbla._core offers to users' extension modules, through a capsule.
#pragma once

#include <Python.h>

#include <exception>

#include "graph/cg_variable.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::api {

constexpr const char* python_api_name = "nbla._core._cpp_api";

// The functions need the GIL. Those that make an object give null, with a Python exception set, if they fail.
struct PythonApi {
  // Stays first. Extensions hold the library's inline code, so they are built for one version.
  const char* version;

  // False if the object is of another type.
  bool (*to_variable)(PyObject* object, CgVariablePtr& variable);
  bool (*to_array)(PyObject* object, NdArrayPtr& array);
  PyObject* (*from_variable)(const CgVariablePtr& variable);
  PyObject* (*from_array)(const NdArrayPtr& array);
  // A Python function that calls a registered op.
  PyObject* (*op_function)(const ops::OpInfo& info, const ops::Arguments& defaults);
  // Sets the Python exception for an error of nbla's. Throws any other error again.
  void (*raise)(std::exception_ptr error);
};

}  // namespace nbla::api
