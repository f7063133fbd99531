#pragma once

#include "core/tensor.hpp"

namespace nbla::core {

// Copies between any layouts and dtypes, on all threads. `from` broadcasts; the two must not overlap.
void copy(const View& from, const View& to);

void fill(const View& to, double value);

}  // namespace nbla::core
