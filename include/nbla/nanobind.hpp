// For nanobind modules. Their functions take and return nbla's Variable as CgVariablePtr or VariablePtr, and
// its NdArray as NdArrayPtr, without a copy. `m.attr("name") = op` makes a CustomOp a Python function.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "api/python_objects.hpp"

namespace nbla::api {

// Null, with a Python exception set, on failure.
inline const PythonApi* nanobind_api() {
  static const PythonApi* known = nullptr;
  if (known) return known;
  known = import_python_api();
  if (known)
    nanobind::register_exception_translator(
        [](const std::exception_ptr& error, void*) { known->raise(error); });
  return known;
}

template <class T>
struct NanobindResult {
  static nanobind::handle from_cpp(const T& value, nanobind::rv_policy,
                                   nanobind::detail::cleanup_list*) noexcept {
    const PythonApi* const api = nanobind_api();
    return api ? to_python(*api, value) : nullptr;
  }
};

}  // namespace nbla::api

namespace nanobind::detail {

template <class T>
struct nbla_caster : nbla::api::NanobindResult<T> {
  using nbla::api::NanobindResult<T>::from_cpp;
  NB_TYPE_CASTER(T, (const_name<std::is_same_v<T, nbla::NdArrayPtr>>("nbla.NdArray", "nbla.Variable")))

  bool from_python(handle object, uint8_t, cleanup_list*) noexcept {
    const nbla::api::PythonApi* const api = nbla::api::nanobind_api();
    if (!api) PyErr_WriteUnraisable(nullptr);  // a caster cannot raise
    return api && nbla::api::from_python(*api, object.ptr(), value);
  }
};

template <>
struct type_caster<nbla::CgVariablePtr> : nbla_caster<nbla::CgVariablePtr> {};
template <>
struct type_caster<nbla::VariablePtr> : nbla_caster<nbla::VariablePtr> {};
template <>
struct type_caster<nbla::NdArrayPtr> : nbla_caster<nbla::NdArrayPtr> {};

template <>
struct type_caster<nbla::OpOutputs> : nbla::api::NanobindResult<nbla::OpOutputs> {
  static constexpr auto Name = const_name("nbla.Variable | tuple[nbla.Variable, ...]");
};
template <>
struct type_caster<nbla::core::Shape> : nbla::api::NanobindResult<nbla::core::Shape> {
  static constexpr auto Name = const_name("tuple[int, ...]");
};
template <>
struct type_caster<nbla::CustomOp> : nbla::api::NanobindResult<nbla::CustomOp> {
  static constexpr auto Name = const_name("collections.abc.Callable");
};

}  // namespace nanobind::detail
