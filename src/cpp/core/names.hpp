// Entries by name, and errors that say where they arose.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace nbla::core {

using Names = std::vector<std::string>;

// Runs `body`, and puts "culprit: " before the message of any Exception from it.
template <class Body>
decltype(auto) about(const std::string& culprit, const Body& body) {
  try {
    return body();
  } catch (const Exception& error) {
    throw Exception(error.kind(), culprit + ": " + error.what());
  }
}

// The first names of a list, as ['a', 'b'].
inline std::string listed(const Names& names) {
  constexpr size_t most = 20;
  std::string text;
  for (size_t i = 0; i < names.size() && i < most; ++i) text += (i ? ", '" : "'") + names[i] + "'";
  return "[" + text + (names.size() > most ? ", ...]" : "]");
}

inline std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at; (at = text.find(from)) != text.npos; text.remove_prefix(at + from.size()))
    result.append(text.substr(0, at)).append(to);
  return result.append(text);
}

// As NBLA_REQUIRE, for what a file says. Python sees a ValueError.
template <class... Args>
void require_valid(bool condition, const char* pattern, const Args&... args) {
  if (!condition) fail(Exception::Kind::value, pattern, args...);
}

[[noreturn]] inline void fail_to_find(const char* kind, const std::string& name, const Names& choice) {
  fail(Exception::Kind::value, "there is no {} named '{}'; the choice is {}", kind, name, listed(choice));
}

// A dictionary that keeps its entries in the order in which they were first set.
template <class T>
class Named {
 public:
  T& operator[](const std::string& name) {
    const auto [place, is_new] = positions_.try_emplace(name, entries_.size());
    if (is_new) entries_.emplace_back(name, T());
    return entries_[place->second].second;
  }
  const T* find(const std::string& name) const {
    const auto place = positions_.find(name);
    return place == positions_.end() ? nullptr : &entries_[place->second].second;
  }
  const T& at(const std::string& name, const char* kind) const {
    const T* found = find(name);
    if (!found) fail_to_find(kind, name, names());
    return *found;
  }
  void update(const Named& other) {
    for (const auto& [name, value] : other) (*this)[name] = value;
  }

  Names names() const {
    Names all;
    for (const auto& entry : entries_) all.push_back(entry.first);
    return all;
  }
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<std::pair<std::string, T>> entries_;
  std::unordered_map<std::string, size_t> positions_;
};

}  // namespace nbla::core
