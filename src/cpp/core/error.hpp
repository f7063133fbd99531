#pragma once

#include <concepts>
#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>

namespace nbla {

// Every failure that the library reports. The kind selects the Python exception.
class Exception : public std::exception {
 public:
  enum class Kind { runtime, value, index, type, memory };

  Exception(Kind kind, std::string message) : kind_(kind), message_(std::move(message)) {}

  Kind kind() const { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }

  // Puts "name: " before the message. The innermost name loses to the outermost, which is the one
  // that the caller typed.
  void blame(std::string_view name);

 private:
  Kind kind_;
  std::string message_;
  size_t prefix_length_ = 0;
};

namespace core {

// What `format` prints. Other types add overloads in their own namespace.
inline std::string to_text(std::string_view text) { return std::string(text); }
inline std::string to_text(const char* text) { return text; }
std::string to_text(double number);
template <std::integral T>
std::string to_text(T number) {
  return std::to_string(number);
}

std::string fill_in(std::string_view pattern, std::initializer_list<std::string> texts);

// Replaces each "{}" by the next argument.
template <class... Args>
std::string format(std::string_view pattern, const Args&... args) {
  return fill_in(pattern, {to_text(args)...});
}

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Exception::Kind kind, const char* pattern,
                                                 const Args&... args) {
  throw Exception(kind, core::format(pattern, args...));
}

// Remembers the name that an Exception thrown now would get, for faults that a device reports later.
class BlameScope {
 public:
  explicit BlameScope(const char* name);
  ~BlameScope();
  BlameScope(const BlameScope&) = delete;

  static const char* name();  // null outside any scope

 private:
  bool is_outermost_;
};

// Runs `body`, and puts `name` before the message of any Exception from it.
template <class Body>
decltype(auto) blaming(const char* name, const Body& body) {
  const BlameScope scope(name);
  try {
    return body();
  } catch (Exception& error) {
    error.blame(name);
    throw;
  }
}

}  // namespace core
}  // namespace nbla

// Raises RuntimeError. The message says what was expected and what came; the op's name is added for it.
#define NBLA_FAIL(...) ::nbla::core::fail(::nbla::Exception::Kind::runtime, __VA_ARGS__)
#define NBLA_REQUIRE(condition, ...) \
  do {                               \
    if (!(condition)) [[unlikely]]   \
      NBLA_FAIL(__VA_ARGS__);        \
  } while (false)
