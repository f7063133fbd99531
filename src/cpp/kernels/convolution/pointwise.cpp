// A convolution with one tap, one group and neither stride nor padding is a matrix product.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/gemm/product.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

Cost pointwise_cost(const Mapping& m) {
  for (const WindowAxis& axis : m.conv.axes) {
    if (axis.taps != 1 || axis.stride != 1 || axis.pad != 0 || axis.in != axis.out) return unsuitable;
  }
  return m.conv.groups == 1 ? 0 : unsuitable;
}

Gemm product(const Mapping& m) {
  return {m.conv.batch * m.target_pixels,    m.outputs, m.inputs, {m.inputs, 1},
          {m.input_stride, m.output_stride}, m.outputs};
}

// dw = dy^T x.
Gemm gradient_product(const Mapping& m) {
  return {m.outputs, m.inputs, m.conv.batch * m.target_pixels, {1, m.outputs}, {m.inputs, 1}, m.inputs};
}

}  // namespace

constinit const ConvAlgorithm pointwise{
    .name = "conv_pointwise",
    .cost = pointwise_cost,
    .workspace_floats = [](const Mapping& m) { return gemm_workspace(product(m)) / 4; },
    .packed_floats = [](const Mapping& m) { return gemm_packed_floats(product(m)); },
    .pack = [](const Mapping& m, const float* weights,
               float* packed) { gemm_pack(product(m), weights, packed); },
    .run =
        [](const Mapping& m, const float* source, ConvWeights weights, float* target,
           const Epilogue& epilogue, float* workspace) {
          run_product(product(m), source, weights.data, weights.packed, target, epilogue, workspace);
        },
};

constinit const WeightGradientAlgorithm pointwise_gradient{
    .name = "conv_weight_pointwise",
    .cost = pointwise_cost,
    .parts = [](const Mapping& m) { return partial_sum_count(m.weight_floats(), gradient_product(m).k); },
    .run = [](const Mapping& m, const float* x, const float* dy, float* dw,
              float* workspace) { run_product(gradient_product(m), dy, x, false, dw, {}, workspace); },
};

}  // namespace nbla::kernels::NBLA_ISA
