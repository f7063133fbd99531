#pragma once

#include "ops/base/op.hpp"

namespace nbla::ops {

// The seed of a random op, or -1 if it draws from the shared stream.
inline int64_t seed_of(const Op& op) {
  const auto& fields = op.info().arguments;
  const auto seed = std::ranges::find(fields, std::string_view("seed"), &ArgumentInfo::name);
  return seed == fields.end() ? -1 : std::get<int64_t>(op.arguments()[seed - fields.begin()]);
}

}  // namespace nbla::ops
