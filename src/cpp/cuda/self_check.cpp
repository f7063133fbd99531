#include "cuda/self_check.hpp"

#include <cmath>

#include "core/function_ref.hpp"
#include "exec/eager.hpp"
#include "kernels/threefry.hpp"
#include "ops/base/expressions.hpp"
#include "schema/convolution.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/softmax.hpp"

namespace nbla::cuda {
namespace {

// Always the same values, from -1 to 1.
Value noise(const Shape& shape) {
  const Tensor tensor = Tensor::empty(Layout::dense(shape), DType::float32);
  const kernels::Threefry generator{static_cast<uint64_t>(shape.count())};
  for (int64_t i = 0; i < shape.count(); ++i)
    tensor.data()[i] = (generator(uint64_t(i)) >> 40) * 0x1p-23f - 1;
  return exec::to_value(tensor);
}

using Computation = FunctionRef<Value()>;

Tensor result_on(Target target, Computation compute) {
  exec::EagerBuilder builder(target);
  const Builder::Scope scope(builder);
  return exec::to_tensor(compute()).on(nullptr).contiguous();
}

class Checker {
 public:
  Checker(Gpu& gpu, bool half) : target_{&gpu, half} {}

  // Rounding to TF32 or float16 is off by some 3e-4 of the largest value, so it shows where it was not asked
  // for.
  void operator()(const char* what, Computation compute) const {
    const Tensor expected = result_on({}, compute), found = result_on(target_, compute);
    const double tolerance = Gpu::precision_of(target_.half) == Precision::float32 ? 1e-4 : 1e-2;
    float largest = 0;
    for (int64_t i = 0; i < expected.shape.count(); ++i)
      largest = std::max(largest, std::abs(expected.data()[i]));
    for (int64_t i = 0; i < expected.shape.count(); ++i) {
      NBLA_REQUIRE(std::abs(found.data()[i] - expected.data()[i]) <= tolerance * largest,
                   "{} failed its self-check, so it will not be used: {}{} gave {} where the CPU gives {}. "
                   "`nbla doctor` lists the libraries in use.",
                   target_.device->name(), what, target_.half ? " in half precision" : "", found.data()[i],
                   expected.data()[i]);
    }
  }

 private:
  Target target_;
};

void check_products(const Checker& check) {
  // Each operand is part of a larger array on the device, in both orientations.
  const auto operand = [](int64_t rows, int64_t columns, bool transposed) {
    const Value stored = noise({3, transposed ? columns : rows, (transposed ? rows : columns) + 8}) + 0;
    const Value part = slice(stored, 2, 4, stored.dim(2) - 8);
    return transposed ? move_axis(part, 1, 2) : part;
  };
  for (const bool a_transposed : {false, true}) {
    for (const bool b_transposed : {false, true}) {
      check("a matrix product by cuBLAS", [&] {
        return emit(schema::MatMul{}, operand(24, 32, a_transposed), operand(32, 16, b_transposed),
                    noise({16}));
      });
    }
  }
}

struct Layer {
  IntList pad, stride, dilation;
  int64_t group;
  Shape x, weight, y;

  template <class Pass>
  Pass pass(const Shape& result) const {
    return {pad, stride, dilation, group, result};
  }
};

void check_convolutions(const Checker& check) {
  const Layer layers[] = {
      {{1, 1}, {1, 1}, {1, 1}, 1, {2, 8, 5, 6}, {16, 8, 3, 3}, {2, 16, 5, 6}},
      {{1, 2}, {2, 1}, {1, 2}, 2, {2, 6, 8, 7}, {4, 3, 3, 2}, {2, 4, 4, 9}},
      {{2}, {2}, {1}, 3, {2, 3, 11}, {3, 1, 4}, {2, 3, 6}},
      {{0, 1, 1}, {1, 1, 2}, {1, 1, 1}, 1, {1, 2, 3, 4, 5}, {3, 2, 2, 3, 3}, {1, 3, 2, 4, 3}}};
  for (const Layer& layer : layers) {
    const Value x = noise(layer.x), weight = noise(layer.weight), y = noise(layer.y);
    check("a convolution by cuDNN",
          [&] { return emit(layer.pass<schema::ConvForward>(layer.y), x, weight, noise({layer.y[1]})); });
    check("a convolution's data gradient by cuDNN",
          [&] { return emit(layer.pass<schema::ConvDataGradient>(layer.x), y, weight); });
    check("a convolution's weight gradient by cuDNN",
          [&] { return emit(layer.pass<schema::ConvWeightGradient>(layer.weight), x, y); });
  }
}

void check_own_kernels(const Checker& check) {
  check("a sum", [] { return sum(tanh(noise({5, 999})) * noise({999}), {1}); });
  for (const int64_t length : {3, 9, 70})
    check("a softmax", [&] { return emit(schema::Softmax{.axis = 1}, noise({37, length})); });
  check("a scatter", [] {
    return emit(schema::Put{.rows = 4, .add = true, .strict = true}, noise({1, 50, 3}),
                noise({1, 50, 1}) * 1.9 + 2);
  });
}

}  // namespace

void check_against_cpu(Gpu& gpu) {
  check_own_kernels({gpu, false});
  for (const bool half : {false, true}) {
    check_products({gpu, half});
    check_convolutions({gpu, half});
  }
}

}  // namespace nbla::cuda
