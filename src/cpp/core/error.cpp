#include "core/error.hpp"

#include <cstdio>
#include <utility>

#include "core/last_blamed.hpp"

namespace nbla {
namespace {

thread_local const char* last_blamed = nullptr;

}  // namespace

void Exception::blame(std::string_view name) {
  if (name.empty()) return;
  last_blamed = name.data();
  message_.replace(0, prefix_length_, std::string(name) + ": ");
  prefix_length_ = name.size() + 2;
}

namespace core {
namespace {

thread_local const char* blamed = nullptr;

}  // namespace

BlameScope::BlameScope(const char* name) : is_outermost_(!blamed) {
  if (is_outermost_) blamed = name;
}

BlameScope::~BlameScope() {
  if (is_outermost_) blamed = nullptr;
}

const char* BlameScope::name() { return blamed; }

const char* take_last_blamed() { return std::exchange(last_blamed, nullptr); }

std::string to_text(double number) {
  char text[32];
  std::snprintf(text, sizeof text, "%.7g", number);
  return text;
}

std::string fill_in(std::string_view pattern, std::initializer_list<std::string> texts) {
  std::string result;
  for (const std::string& text : texts) {
    const size_t gap = pattern.find("{}");
    if (gap == std::string_view::npos) break;
    result.append(pattern.substr(0, gap)).append(text);
    pattern.remove_prefix(gap + 2);
  }
  return result.append(pattern);
}

}  // namespace core
}  // namespace nbla
