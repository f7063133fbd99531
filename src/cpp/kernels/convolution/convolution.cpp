// The entry points: each runs the algorithm whose estimated cost is the lowest.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/algorithm.hpp"
#include "kernels/tile_products.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr const ConvAlgorithm* algorithms[] = {
    &direct,           &pointwise,    &few_inputs,        &depthwise,         &winograd_4x4,
    &winograd_2x2,     &winograd_1x4, &winograd_4x4_by_2, &winograd_1x4_by_2, &winograd_1x4_by_4,
    &winograd_1x4_by_5};
constexpr const WeightGradientAlgorithm* gradient_algorithms[] = {
    &direct_gradient,       &pointwise_gradient,    &depthwise_gradient,         &winograd_4x4_gradient,
    &winograd_2x2_gradient, &winograd_1x4_gradient, &winograd_4x4_by_2_gradient, &winograd_1x4_by_2_gradient};

// The first candidate suits every convolution.
template <class Algorithm, int count>
const Algorithm& cheapest(const Algorithm* const (&candidates)[count], const Mapping& mapping) {
  const Algorithm* best = candidates[0];
  Cost least = unsuitable;
  for (const Algorithm* candidate : candidates) {
    const Cost cost = candidate->cost(mapping);
    if (cost >= least) continue;
    least = cost;
    best = candidate;
  }
  return *best;
}

void convolve(const Mapping& mapping, const float* source, ConvWeights weights, float* target,
              const Epilogue& epilogue, void* workspace) {
  const ConvAlgorithm& algorithm = algorithm_for(mapping);
  note_algorithm(algorithm.name);
  algorithm.run(mapping, source, weights, target, epilogue, static_cast<float*>(workspace));
}

}  // namespace

const ConvAlgorithm& algorithm_for(const Mapping& mapping) { return cheapest(algorithms, mapping); }

ConvChoice choose_conv_algorithm(const Conv& conv, ConvPass pass) {
  const Mapping mapping(conv, pass);
  if (pass == ConvPass::weight_gradient) {
    const WeightGradientAlgorithm* const best = &cheapest(gradient_algorithms, mapping);
    const bool sums_directly = best == &direct_gradient || best == &depthwise_gradient;
    return {pass, best, best->name, best == &pointwise_gradient, sums_directly};
  }
  const ConvAlgorithm* const best = &algorithm_for(mapping);
  const bool sums_directly = best == &direct || best == &few_inputs || best == &depthwise;
  return {pass, best, best->name, best == &pointwise, sums_directly};
}

int64_t conv_workspace(const Conv& conv, ConvPass pass, bool) {
  const Mapping mapping(conv, pass);
  if (pass != ConvPass::weight_gradient)
    return round_up(4 * algorithm_for(mapping).workspace_floats(mapping), 64);
  const int64_t parts = cheapest(gradient_algorithms, mapping).parts(mapping);
  return parts == 1 ? 0 : round_up(4 * parts * mapping.weight_floats(), 64);
}

int64_t conv_packed_floats(const Conv& conv, ConvPass pass) {
  const Mapping mapping(conv, pass);
  return algorithm_for(mapping).packed_floats(mapping);
}

int64_t conv_packed_format(const Conv& conv, ConvPass pass) {
  const Mapping mapping(conv, pass);
  const ConvAlgorithm& algorithm = algorithm_for(mapping);
  if (algorithm.packed_format) return algorithm.packed_format(mapping);
  int64_t number = 0;
  while (algorithms[number] != &algorithm) ++number;
  return -number;
}

void conv_pack(const Conv& conv, ConvPass pass, const float* weights, float* packed) {
  const Mapping mapping(conv, pass);
  algorithm_for(mapping).pack(mapping, weights, packed);
}

void conv_forward(const Conv& conv, const float* x, ConvWeights weights, float* y, const Epilogue& epilogue,
                  void* workspace) {
  convolve({conv, ConvPass::forward}, x, weights, y, epilogue, workspace);
}

void conv_data_gradient(const Conv& conv, const float* dy, ConvWeights weights, float* dx,
                        const Epilogue& epilogue, void* workspace) {
  convolve({conv, ConvPass::data_gradient}, dy, weights, dx, epilogue, workspace);
}

void conv_weight_gradient(const Conv& conv, const float* x, const float* dy, float* dw, void* workspace) {
  const Mapping mapping(conv, ConvPass::weight_gradient);
  const WeightGradientAlgorithm& algorithm = cheapest(gradient_algorithms, mapping);
  note_algorithm(algorithm.name);
  algorithm.run(mapping, x, dy, dw, static_cast<float*>(workspace));
}

}  // namespace nbla::kernels::NBLA_ISA
