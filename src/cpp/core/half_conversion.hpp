#pragma once

#include "core/dtype.hpp"

namespace nbla::core {

// Runs of adjacent elements, with the processor's own instructions where it has them.
void convert_run(const Half* from, float* to, int64_t count);
void convert_run(const float* from, Half* to, int64_t count);

}  // namespace nbla::core
