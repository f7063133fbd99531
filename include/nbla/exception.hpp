// Every failure is an nbla::Exception, which derives from std::exception. Programs may raise their own:
//
//   NBLA_CHECK(size > 0, error_code::value, "expected a positive size, got %d", size);
#pragma once

#include <string>

#include "core/error.hpp"

namespace nbla {

enum class error_code {
  unclassified,
  not_implemented,
  value,
  type,
  memory,
  io,
  os,
  target_specific,
  target_specific_async,
  runtime
};

namespace api {
std::string print_to_string(const char* pattern, ...);
[[noreturn]] void raise(error_code code, std::string message);
}  // namespace api

// As snprintf.
template <class... Args>
std::string format_string(const std::string& pattern, const Args&... args) {
  static_assert((std::is_scalar_v<std::decay_t<Args>> && ...),
                "printf takes numbers and pointers; try c_str()");
  return api::print_to_string(pattern.c_str(), args...);
}

}  // namespace nbla

// The declaration keeps `error_code` from being ambiguous where all of namespace std is in use.
#define NBLA_ERROR(code, ...)                                     \
  do {                                                            \
    using ::nbla::error_code;                                     \
    ::nbla::api::raise(code, ::nbla::format_string(__VA_ARGS__)); \
  } while (false)
#define NBLA_CHECK(condition, code, ...)             \
  do {                                               \
    if (!(condition)) NBLA_ERROR(code, __VA_ARGS__); \
  } while (false)
