// What the checks of a GPU are made of.
#pragma once

#include <array>

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// What is wrong, if anything.
using Verdict = std::optional<std::string>;

// An error counts as a failure too, unless it has stopped the GPU.
Verdict verdict_of(Gpu& gpu, FunctionRef<Verdict()> check);

// Always the same values, from -1 to 1.
Value noise(const Shape& shape);

// Of two contiguous arrays on the host. NaN and infinity must be where they are expected.
Verdict first_difference(const Tensor& found, const Tensor& expected, Precision precision);

std::array<Precision, 4> precisions_in_use();

// One call of a kernel with all its memory at hand, as in a plan. The inputs are the host's, in float32.
class Trial {
 public:
  Trial(Gpu& gpu, OpPtr op, Values inputs, Precision precision);

  // Without a kernel, there is nothing to do and nothing is wrong.
  bool has_kernel() const { return kernel_ != nullptr; }
  void run() const;
  void spoil_result() const;

  // From the CPU's results, in the first so many outputs.
  Verdict difference(int most_outputs = INT32_MAX) const;
  Verdict run_and_compare() const;
  float first_element() const;

 private:
  const KernelOp& kernel() const { return static_cast<const KernelOp&>(*kernel_); }

  OpPtr op_, kernel_;
  Values inputs_;
  Precision precision_;
  std::vector<Tensor> held_, results_;
  Call call_;
};

}  // namespace nbla::cuda
