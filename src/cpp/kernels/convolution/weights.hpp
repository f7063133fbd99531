// Convolution weights as panels for the micro-kernel.
#pragma once

#include "kernels/convolution/algorithm.hpp"
#include "kernels/gemm/block.hpp"

namespace nbla::kernels::NBLA_ISA {

// A group's weights are cut into blocks of `depth` inputs. A block is a row of panels, each of which is
// (taps, inputs of the block, `width` outputs). Packed weights end in a 1 or a 0, for whether they suit
// Winograd.
struct WeightBlocks {
  const Mapping& mapping;
  int64_t depth, width;

  int64_t packed_floats() const;
  void pack(const float* weights, float* packed) const;
  bool suit_winograd(ConvWeights weights) const;

  NBLA_INLINE int64_t buffer_floats(int64_t outputs) const {
    return mapping.taps * depth * round_up(outputs, width);
  }
  NBLA_INLINE Range inputs_from(int64_t first) const {
    return {first, lesser(mapping.inputs, first + depth)};
  }
  NBLA_INLINE Range block_of(int64_t input) const { return inputs_from(input / depth * depth); }

  // Some outputs of one block: found in packed weights, or else packed into `buffer`.
  Panels fetch(ConvWeights weights, int64_t group, Range inputs, Range outputs, float* buffer) const;

  // The memory that holds them. Of packed weights, only the block of the first input counts.
  Region locate(ConvWeights weights, int64_t group, Range inputs, Range outputs) const;

  int64_t offset(int64_t group, Range inputs, int64_t output) const;
};

// Blocks that do not depend on the size of the images, so that one packing serves whichever algorithm runs.
WeightBlocks cache_sized_blocks(const Mapping& m, int64_t width);

// Some of a mapping's first 32 phases.
struct PhaseSet {
  uint32_t bits = 0;

  NBLA_INLINE void add(int64_t phase) { bits |= 1u << phase; }
  NBLA_INLINE bool has(int64_t phase) const { return phase < 32 && bits >> phase & 1; }
  NBLA_INLINE int64_t size() const { return __builtin_popcount(bits); }
};

// `direct`, for weights in the blocks of any algorithm.
void convolve_directly(const WeightBlocks& blocks, const float* source, ConvWeights weights, float* target,
                       const Epilogue& epilogue, PhaseSet skipped = {});

// An algorithm whose packed weights are these blocks, and which needs no workspace unless it says so.
template <WeightBlocks (*blocks)(const Mapping&)>
constexpr ConvAlgorithm with_weight_blocks(const char* name, decltype(ConvAlgorithm::cost) cost,
                                           decltype(ConvAlgorithm::run) run) {
  return {
      .name = name,
      .cost = cost,
      .workspace_floats = [](const Mapping&) { return int64_t{0}; },
      .packed_floats = [](const Mapping& m) { return blocks(m).packed_floats(); },
      .packed_format =
          [](const Mapping& m) { return blocks(m).depth * (widest_panel + 1) + blocks(m).width; },
      .pack = [](const Mapping& m, const float* weights, float* packed) { blocks(m).pack(weights, packed); },
      .run = run,
  };
}

}  // namespace nbla::kernels::NBLA_ISA
