// For pybind11 modules. Their functions take and return nbla's Variable as CgVariablePtr or VariablePtr, and
// its NdArray as NdArrayPtr, without a copy. `m.attr("name") = op` makes a CustomOp a Python function.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "api/python_objects.hpp"

namespace nbla::api {

inline const PythonApi& pybind11_api() {
  static const PythonApi* known = nullptr;
  if (known) return *known;
  known = import_python_api();
  if (!known) throw pybind11::error_already_set();
  pybind11::register_local_exception_translator([](std::exception_ptr error) { known->raise(error); });
  return *known;
}

template <class T>
struct Pybind11Result {
  static pybind11::handle cast(const T& value, pybind11::return_value_policy, pybind11::handle) {
    PyObject* const object = to_python(pybind11_api(), value);
    if (!object) throw pybind11::error_already_set();
    return object;
  }
};

template <class T>
struct Pybind11Caster {
  PYBIND11_TYPE_CASTER(T, (pybind11::detail::const_name<std::is_same_v<T, NdArrayPtr>>("nbla.NdArray",
                                                                                       "nbla.Variable")));

  bool load(pybind11::handle object, bool) { return from_python(pybind11_api(), object.ptr(), value); }
  static pybind11::handle cast(const T& value, pybind11::return_value_policy policy,
                               pybind11::handle parent) {
    return Pybind11Result<T>::cast(value, policy, parent);
  }
};

}  // namespace nbla::api

namespace pybind11::detail {

template <>
struct type_caster<nbla::CgVariablePtr> : nbla::api::Pybind11Caster<nbla::CgVariablePtr> {};
template <>
struct type_caster<nbla::VariablePtr> : nbla::api::Pybind11Caster<nbla::VariablePtr> {};
template <>
struct type_caster<nbla::NdArrayPtr> : nbla::api::Pybind11Caster<nbla::NdArrayPtr> {};

template <>
struct type_caster<nbla::OpOutputs> : nbla::api::Pybind11Result<nbla::OpOutputs> {
  static constexpr auto name = const_name("nbla.Variable | tuple[nbla.Variable, ...]");
};
template <>
struct type_caster<nbla::core::Shape> : nbla::api::Pybind11Result<nbla::core::Shape> {
  static constexpr auto name = const_name("tuple[int, ...]");
};
template <>
struct type_caster<nbla::CustomOp> : nbla::api::Pybind11Result<nbla::CustomOp> {
  static constexpr auto name = const_name("collections.abc.Callable");
};

}  // namespace pybind11::detail
