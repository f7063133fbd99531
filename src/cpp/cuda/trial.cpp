#include "cuda/trial.hpp"

#include <cmath>

#include "core/copy.hpp"
#include "cuda/kernel.hpp"
#include "exec/eager.hpp"
#include "exec/plan/passes/batched_casts.hpp"
#include "exec/plan/passes/narrow_kernels.hpp"
#include "kernels/threefry.hpp"

namespace nbla::cuda {
namespace {

using exec::plan::converted_floats;

// Rounding to TF32 or float16 is off by some 3e-4 of the largest value, so it shows where it was not asked
// for.
double tolerance_of(Precision precision) {
  if (precision == Precision::stored_bfloat16) return 3e-2;
  return precision == Precision::float32 ? 1e-4 : 1e-2;
}

Tensor fetched(const Tensor& result) {
  return converted_floats(result.on(nullptr), DType::float32).contiguous();
}

}  // namespace

Verdict verdict_of(Gpu& gpu, FunctionRef<Verdict()> check) {
  try {
    return check();
  } catch (const Exception& error) {
    gpu.synchronize();
    return error.what();
  }
}

Value noise(const Shape& shape) {
  const Tensor tensor = Tensor::empty(Layout::dense(shape), DType::float32);
  const kernels::Threefry generator{static_cast<uint64_t>(shape.count())};
  for (int64_t i = 0; i < shape.count(); ++i)
    tensor.data()[i] = (generator(uint64_t(i)) >> 40) * 0x1p-23f - 1;
  return exec::to_value(tensor);
}

Verdict first_difference(const Tensor& found, const Tensor& expected, Precision precision) {
  float largest = 0;
  for (const float value : std::span(expected.data(), expected.shape.count())) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  for (int64_t i = 0; i < expected.shape.count(); ++i) {
    const float got = found.data()[i], wanted = expected.data()[i];
    const bool agrees = got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
                        std::abs(got - wanted) <= tolerance_of(precision) * largest;
    if (!agrees) return core::format("gave {} where the CPU gives {}", got, wanted);
  }
  return std::nullopt;
}

std::array<Precision, 4> precisions_in_use() {
  return {Gpu::precision_of(false), Precision::float16, Precision::stored_float16,
          Precision::stored_bfloat16};
}

Trial::Trial(Gpu& gpu, OpPtr op, Values inputs, Precision precision)
    : op_(std::move(op)), inputs_(std::move(inputs)), precision_(precision) {
  const auto dtype_if = [&](bool is_narrow) { return is_narrow ? storage_of(precision) : DType::float32; };
  Values stored;
  SmallVector<const Layout*, 4> layouts;
  for (int i = 0; i < inputs_.size(); ++i) {
    const Value& input = inputs_[i];
    stored.push_back(input ? placeholder({input.shape(), dtype_if(exec::plan::is_narrow_input(*op_, i))})
                           : input);
    layouts.push_back(input ? &exec::to_tensor(input) : nullptr);
  }
  kernel_ = find_kernel({gpu, op_, stored, precision});
  if (!kernel_) return;
  const Types types = op_->infer(inputs_);
  Arrangement arrangement(layouts, types);
  kernel().arrange(arrangement);
  for (int i = 0; i < inputs_.size(); ++i) {
    call_.present.push_back(layouts[i]);
    View& input = call_.in.emplace_back();
    if (!layouts[i]) continue;
    const Tensor& given = exec::to_tensor(inputs_[i]);
    const AxisOrder order = arrangement.conversion(i).value_or(given).order();
    const Tensor sent = converted_floats(given.on(&gpu), stored[i].dtype());
    input = held_.emplace_back(sent.copy(order, sent.dtype));
  }
  for (int i = 0; i < types.size(); ++i) {
    const DType dtype = dtype_if(exec::plan::is_narrow_output(*op_, i));
    call_.out.push_back(results_.emplace_back(Tensor::empty(arrangement.output(i), dtype, &gpu)));
  }
  if (const int64_t bytes = kernel().workspace(call_))
    call_.workspace = held_.emplace_back(gpu.temporary({bytes}, DType::uint8)).base;
}

void Trial::run() const {
  if (kernel_) kernel().run(call_);
}

void Trial::spoil_result() const {
  if (kernel_) fill(results_.back(), NAN);
}

Verdict Trial::difference(int most_outputs) const {
  if (!kernel_) return std::nullopt;
  const Values expected = exec::run_now(op_, inputs_);
  for (int i = 0; i < std::min(expected.size(), most_outputs); ++i) {
    const Verdict found =
        first_difference(fetched(results_[i]), exec::to_tensor(expected[i]).contiguous(), precision_);
    if (found) return core::format("in the self-check, {} {}", op_->info().class_name, *found);
  }
  return std::nullopt;
}

Verdict Trial::run_and_compare() const {
  run();
  return difference();
}

float Trial::first_element() const { return *fetched(results_[0].with(Layout::dense({1}))).data(); }

}  // namespace nbla::cuda
