// The emulated device has a file in this one's place, and counts the bytes that each kernel reads and writes.
#pragma once

#include "cuda/kernel.hpp"

namespace nbla::cuda {

inline OpPtr observed(OpPtr kernel, const Request&) { return kernel; }

}  // namespace nbla::cuda
