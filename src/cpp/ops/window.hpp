// Checks for the arguments of ops that slide a window.
#pragma once

#include "core/error.hpp"
#include "core/shape.hpp"
#include "kernels/window.hpp"

namespace nbla::ops {

// One entry for each spatial axis, each at least `least` and small enough that no offset overflows.
inline void check_window_argument(const char* name, const core::IntList& values, int axes, int64_t least) {
  constexpr int64_t most = (1 << 24) - 1;
  NBLA_REQUIRE(values.size() == axes, "{} must have {} entries, one for each spatial axis, got {}", name,
               axes, values);
  for (const int64_t value : values) {
    NBLA_REQUIRE(value >= least && value <= most, "{} must hold numbers from {} to {}, got {}", name, least,
                 most, values);
  }
}

}  // namespace nbla::ops
