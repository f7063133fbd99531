// Fetches the operands of the next product while the micro-kernel works on this one. Copying and transforming
// are much faster than memory, so without it they would wait while the multipliers stand idle.
#pragma once

#include "kernels/range.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int64_t line_floats = 16;  // of a cache line

// `rows` runs of `floats`, `stride` apart.
struct Region {
  const float* start = nullptr;
  int64_t floats = 0, rows = 1, stride = 0;
};

class Prefetcher {
 public:
  NBLA_INLINE Prefetcher() {}

  // At most four. They are fetched in this order.
  NBLA_INLINE void add(Region region) {
    if (!region.start || region.floats <= 0 || region.rows <= 0) return;
    if (region.floats == region.stride) region = {region.start, region.floats * region.rows};
    lines_ += region.rows * ceil_div(region.floats, line_floats);
    regions_[count_++] = region;
  }

  // Spreads the fetches over this many vector multiply-adds, with at least `spacing` of them for each line.
  // By default that is about what memory can follow.
  NBLA_INLINE void pace(int64_t multiply_adds, int64_t spacing = 16) {
    if (empty()) return;
    rate_ = lesser(whole / spacing, lines_ * (whole + whole / 8) / greater(multiply_adds, 1) + 1);
  }

  NBLA_INLINE bool empty() const { return count_ == 0; }

  // The micro-kernel reports its progress. This must not call anything, or the tile would leave its
  // registers.
  NBLA_INLINE void advance(int64_t multiply_adds) {
    int64_t credit = credit_ + multiply_adds * rate_;
    uintptr_t at = at_, end = end_;
    for (; credit >= whole; credit -= whole, at += 4 * line_floats) {
      if (at >= end) {
        if (current_ == count_) {
          credit = rate_ = 0;
          break;
        }
        const Region& region = regions_[current_];
        at = reinterpret_cast<uintptr_t>(region.start) + 4 * row_ * region.stride;
        end = at + 4 * region.floats;
        at &= -(4 * line_floats);
        if (++row_ == region.rows) {
          row_ = 0;
          ++current_;
        }
      }
      __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
    }
    credit_ = credit;
    at_ = at;
    end_ = end;
  }

 private:
  static constexpr int64_t whole = 1 << 16;  // the credit that one line costs

  union {
    Region regions_[4];  // only the first count_ are initialised
  };
  int count_ = 0, current_ = 0;
  int64_t lines_ = 0, rate_ = 0, credit_ = 0, row_ = 0;
  uintptr_t at_ = 0, end_ = 0;
};

}  // namespace nbla::kernels::NBLA_ISA
