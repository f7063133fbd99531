// Strided copies and fills within one device. No view is empty.
#pragma once

#include "core/tensor.hpp"
#include "solvers/engine.hpp"

namespace nbla::cuda {

class Gpu;

// As core::copy: any layouts and dtypes, `from` broadcasts, and the two must not overlap.
void copy_on_device(Gpu& gpu, const core::View& from, const core::View& to);

// The same for many arrays, in one launch for every 60 or so. They hold float32, float16 or bfloat16, and may
// be empty. Each target is dense.
void copy_floats_on_device(Gpu& gpu, std::span<const solvers::ArrayCopy> copies);

// As core::fill.
void fill_on_device(Gpu& gpu, const core::View& to, double value);

}  // namespace nbla::cuda
