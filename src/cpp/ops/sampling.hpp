// What the ops that read images between their pixels share.
#pragma once

#include <span>

#include "core/scratch_vector.hpp"
#include "kernels/sampling.hpp"
#include "ops/base/value.hpp"

namespace nbla::ops {

using kernels::Border;
using kernels::Tap;

// A kernels::SparseRows that is built row by row.
class SparseMatrix {
 public:
  void add(int64_t offset, float weight) { taps_.push_back({offset, weight}); }
  // The same, but joined with the row's last tap, or the one before it, if that has this offset.
  void merge(int64_t offset, float weight) {
    const int64_t count = std::ssize(taps_);
    for (int64_t i = std::max(starts_.back(), count - 2); i < count; ++i) {
      if (taps_[i].offset == offset) return void(taps_[i].weight += weight);
    }
    if (weight != 0) add(offset, weight);
  }
  void end_row() { starts_.push_back(std::ssize(taps_)); }
  void clear() {
    taps_.clear();
    starts_.resize(1);
  }

  int64_t row_count() const { return std::ssize(starts_) - 1; }
  std::span<const Tap> row(int64_t index) const {
    return {taps_.data() + starts_[index], taps_.data() + starts_[index + 1]};
  }
  kernels::SparseRows rows() const { return {taps_.data(), starts_.data(), row_count()}; }

 private:
  ScratchVector<Tap> taps_;
  ScratchVector<int64_t> starts_{0};
};

struct Sampling {
  Border border = Border::zero;
  bool nearest = false;
  FloatList scales = {}, shifts = {};  // from positions to pixels, x first; if empty, they are in pixels
};

// Reads image (batch, channels, *space) at positions (batch, rank, *points), whose coordinates are in the
// order x, y, z. Gives (batch, channels, *points).
Value sample(const Value& image, const Value& positions, const Sampling& how);
// Its transpose, for one axis of points: adds the values into an image of zeros.
Value unsample(const Value& values, const Value& positions, const Shape& size, const Sampling& how);

}  // namespace nbla::ops
