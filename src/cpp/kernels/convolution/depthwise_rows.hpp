// Plain depthwise convolution that reads its source where it lies. A few adjacent pixels go through all their
// channels before the next few start, so the rows of the window stream through the cache in order.
#pragma once

#include "core/thread_pool.hpp"
#include "kernels/convolution/geometry.hpp"

namespace nbla::kernels::NBLA_ISA {

// Whether each channel is a group, and the window is narrow and dense enough along the width for neighbouring
// pixels to share their sources.
bool suits_depthwise_rows(const Mapping& m);

// Computes rows of one phase on the calling thread, for `channels` adjacent channels. All operands start at
// the first of those. The weights are packed as (vectors of channels, taps, lanes).
class DepthwiseRows {
 public:
  DepthwiseRows(const Mapping& m, const Phase& phase, int64_t channels, const float* weights);

  // The caller fills this in: the source row under each row of the window, or null for padding.
  NBLA_INLINE const float** lines() const { return lines_; }

  // `target` is the pixel of the first position.
  void convolve(Range positions, float* target, const Epilogue& epilogue) const;

 private:
  const Mapping& m_;
  PhaseAxis x_;
  int64_t channels_, window_rows_, table_row_;
  const float* weights_;
  Scratch scratch_;
  float* zeros_;
  int64_t* tap_offsets_;
  const float **lines_, **table_;
};

void convolve_depthwise_rows(const Mapping& m, const float* source, const float* packed, float* target,
                             const Epilogue& epilogue);

}  // namespace nbla::kernels::NBLA_ISA
