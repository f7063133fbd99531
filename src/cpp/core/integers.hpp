#pragma once

#include <cstddef>
#include <cstdint>

#include "core/macros.hpp"

namespace nbla::core {

// For a >= 0 and b > 0.
NBLA_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
NBLA_INLINE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace nbla::core
