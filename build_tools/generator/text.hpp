#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace generator {

using Texts = std::vector<std::string>;

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

inline std::string joined(const Texts& texts, const std::string& separator = ", ") {
  std::string result;
  for (size_t i = 0; i < texts.size(); ++i) result.append(i ? separator : "").append(texts[i]);
  return result;
}

// Replaces each @name@ in `pattern`.
inline std::string filled(std::string pattern,
                          std::initializer_list<std::pair<const char*, std::string>> values) {
  for (const auto& [name, value] : values) pattern = replaced(pattern, std::string("@") + name + "@", value);
  return pattern;
}

}  // namespace generator
