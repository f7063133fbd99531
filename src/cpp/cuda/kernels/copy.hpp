// Strided copies and fills within one device. No view is empty.
#pragma once

#include "core/tensor.hpp"

namespace nbla::cuda {

class Gpu;

// As core::copy: any layouts and dtypes, `from` broadcasts, and the two must not overlap.
void copy_on_device(Gpu& gpu, const core::View& from, const core::View& to);

// As core::fill.
void fill_on_device(Gpu& gpu, const core::View& to, double value);

}  // namespace nbla::cuda
