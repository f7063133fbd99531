// A chain's arrays and loops, in the terms of chain_walk.hpp.
#pragma once

#include "cuda/indexing.hpp"
#include "cuda/kernels/chain_call.hpp"
#include "ops/base/chain.hpp"

namespace nbla::cuda {

// All that a compiled kernel takes as constant, besides its formulas. It has no padding, so its bytes are a
// key.
struct ChainForm {
  static constexpr int most_inputs = 14, most_instructions = 56;
  static constexpr int most_outputs = most_instructions, most_values = most_inputs + most_instructions;
  static constexpr int most_arrays = most_inputs + most_outputs, most_loops = most_indexed_loops;
  // The outputs share two layouts: one if they are reduced, and one if not.
  static constexpr int most_layouts = most_inputs + 2;

  uint8_t inputs, outputs, layouts, walked_loops, loops;
  uint8_t width;  // 1 or vector_width
  bool reduces;
  bool terms_are_neighbours;  // the innermost loop is a walked one
  ChainArray arrays[most_arrays];

  NBLA_INLINE ChainArray array(int k) const { return arrays[k]; }
};

struct ChainLaunch {
  // The call needs no memory yet. Its pointers, and the arrivals, are left for the caller to fill in.
  ChainLaunch(const ops::Chain& chain, const ops::Call& views);

  int64_t blocks() const;
  int64_t partial_bytes() const;

  ChainForm form{};
  ChainCall<ChainForm::most_loops, ChainForm::most_layouts, ChainForm::most_arrays> call{};
};

// An instruction that is no formula of the schema is the rounding of ops/base/chain_storage.hpp.
inline bool is_float16_rounding(const ops::Chain::Instruction& instruction) { return !instruction.info; }

}  // namespace nbla::cuda
