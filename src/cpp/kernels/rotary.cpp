#include "kernels/rotary.hpp"

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

void rotate_pairs(const RotaryRow& row, int64_t features, bool interleaved) {
  const float *const x = row.x, *const cos = row.cos, *const sin = row.sin;
  float* const y = row.y;
  const auto rotate = [&](Vec own, Vec turned, int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    fma(own, Vec::load(cos + i, used), turned * Vec::load(sin + i, used)).store(y + i, used);
  };
  if (interleaved) {
    const Mask is_second = is_nonzero(lane_numbers() & 1);
    for_each_vector(features, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      const Vec own = Vec::load(x + i, used), partner = permute(own, lane_numbers() ^ 1);
      rotate(own, select(is_second, partner, -partner), i, used);
    });
    return;
  }
  const int64_t half = features / 2;
  for_each_vector(half, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    const Vec first = Vec::load(x + i, used), second = Vec::load(x + half + i, used);
    rotate(first, -second, i, used);
    rotate(second, first, half + i, used);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
