#include "nbla/exception.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>

namespace nbla {

std::string api::print_to_string(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text(std::max(std::vsnprintf(nullptr, 0, pattern, arguments), 0), '\0');
  va_end(arguments);
  va_start(arguments, pattern);
  std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
  va_end(arguments);
  return text;
}

void api::raise(error_code code, std::string message) {
  using Kind = Exception::Kind;
  switch (code) {
    case error_code::value: throw Exception(Kind::value, std::move(message));
    case error_code::type: throw Exception(Kind::type, std::move(message));
    case error_code::memory: throw Exception(Kind::memory, std::move(message));
    default: throw Exception(Kind::runtime, std::move(message));
  }
}

}  // namespace nbla
