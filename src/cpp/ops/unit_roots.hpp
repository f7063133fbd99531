#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "core/scratch_vector.hpp"

namespace nbla::ops {

// exp(-2 pi i t / period), or its conjugate, for 0 <= t < period. Each is the product of two entries from
// tables of about sqrt(period), which is far quicker than a sine and a cosine, and as good in float32.
class UnitRoots {
 public:
  struct Root {
    double re, im;
  };

  explicit UnitRoots(int64_t period, bool inverse = false)
      : period_(period), shift_(std::bit_width(static_cast<uint64_t>(period)) / 2) {
    const double step = (inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(period);
    const auto root = [&](int64_t t) { return Root{std::cos(step * t), std::sin(step * t)}; };
    for (int64_t t = 0; t >> shift_ == 0; ++t) fine_.push_back(root(t));
    for (int64_t t = 0; t < period; t += std::ssize(fine_)) coarse_.push_back(root(t));
  }

  Root operator()(int64_t t) const {
    const Root a = coarse_[t >> shift_], b = fine_[t & (fine_.size() - 1)];
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }

  void store(int64_t t, float* pair) const {
    const Root root = (*this)(t);
    pair[0] = static_cast<float>(root.re);
    pair[1] = static_cast<float>(root.im);
  }

  // Writes all of them, as (period, 2) floats.
  const float* tabulate(void* memory) const {
    float* table = static_cast<float*>(memory);
    for (int64_t t = 0; t < period_; ++t) store(t, table + 2 * t);
    return table;
  }

 private:
  int64_t period_;
  int shift_;
  core::ScratchVector<Root> coarse_, fine_;
};

}  // namespace nbla::ops
