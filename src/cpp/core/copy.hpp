#pragma once

#include "core/tensor.hpp"

namespace nbla::core {

// Copies between any layouts, dtypes and devices. `from` broadcasts; the two must not overlap.
void copy(const View& from, const View& to);

// A copy on another device, in the same order of axes. What is broadcast crosses once, and stays broadcast.
Tensor transferred(const View& from, Device* device);

void fill(const View& to, double value);

}  // namespace nbla::core
