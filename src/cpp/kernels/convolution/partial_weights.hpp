// A weight gradient is a sum over all pixels of the batch. Where there are few weights it is split into
// parts, which gather in the workspace.
#pragma once

#include "kernels/convolution/geometry.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {

class PartialWeights {
 public:
  NBLA_INLINE static int64_t parts_for(const Mapping& m, int64_t terms) {
    return partial_sum_count(m.weight_floats(), terms);
  }

  NBLA_INLINE PartialWeights(const Mapping& m, int64_t count, float* dw, float* workspace)
      : m_(m), floats_(m.weight_floats()), count_(count), dw_(dw), parts_(count == 1 ? dw : workspace) {}

  NBLA_INLINE int64_t count() const { return count_; }

  // The (inputs, taps) weights of one output channel.
  NBLA_INLINE float* of(int64_t part, int64_t channel) const {
    return parts_ + part * floats_ + channel * m_.output_stride;
  }

  // Stores some of them, given as (taps, inputs).
  NBLA_INLINE void store(int64_t part, int64_t channel, Range inputs, const float* from,
                         int64_t tap_stride) const {
    float* to = of(part, channel) + inputs.begin * m_.taps;
    if (m_.taps == 1) {
      __builtin_memcpy(to, from, 4 * inputs.size());
    } else {
      transpose_matrix(from, tap_stride, m_.taps, inputs.size(), to, m_.taps);
    }
  }

  NBLA_INLINE void add_up() const {
    const int64_t row = m_.output_stride;
    if (count_ > 1) add_partial_sums(parts_, count_, floats_, m_.target_channels, row, dw_, row, {});
  }

 private:
  const Mapping& m_;
  int64_t floats_, count_;
  float* dw_;
  float* parts_;
};

}  // namespace nbla::kernels::NBLA_ISA
