// An op and two functions, which the modules for pybind11 and nanobind both export.
#pragma once

#include <nbla/custom_op.hpp>

#include <algorithm>
#include <cmath>

namespace example {

namespace f = nbla::functions;

// y = x / sqrt(alpha + x^2)
inline nbla::CustomOp register_squash() {
  return nbla::CustomOp({
      .name = "squash",
      .inputs = {"x"},
      .arguments = {{"alpha", 1.0}},
      .forward =
          [](const nbla::OpCall& call) {
            const float alpha = call.argument<float>("alpha");
            const float* x = call.input();
            float* y = call.output();
            nbla::parallel_for(call.output_size(), 2, [&](int64_t begin, int64_t end) {
              for (int64_t i = begin; i < end; ++i) y[i] = x[i] / std::sqrt(alpha + x[i] * x[i]);
            });
          },
      .grad =
          [](const nbla::OpGradient& g) {
            const double alpha = g.argument<double>("alpha");
            return std::vector{g.dy() * alpha * f::pow_scalar(alpha + g.input() * g.input(), -1.5)};
          },
  });
}

// Adds nodes to the caller's graph.
inline nbla::CgVariablePtr gated(const nbla::CgVariablePtr& x, const nbla::CgVariablePtr& gate) {
  return x * f::sigmoid(gate);
}

// Writes to the caller's own memory.
inline nbla::NdArrayPtr clip_in_place(const nbla::NdArrayPtr& array, float limit) {
  NBLA_CHECK(limit >= 0, nbla::error_code::value, "limit must not be negative, got %g", limit);
  float* values = array->cast(nbla::get_dtype<float>())->pointer<float>();
  for (int64_t i = 0; i < array->size(); ++i) values[i] = std::clamp(values[i], -limit, limit);
  return array;
}

// Runs a graph. The modules let other Python threads go on meanwhile.
inline void infer(const nbla::CgVariablePtr& y) { y->forward(/*clear_buffer=*/true); }

}  // namespace example
