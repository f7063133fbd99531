// Winograd's transforms mix all the values of a tile, and count on the unwanted ones to cancel. That fails
// for values that are not finite or far larger than the rest, and it rounds where a direct sum is exact.
// These checks find such operands; `winograd_windows.hpp` has the one for images.
#pragma once

#include "kernels/convolution/geometry.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

// Two factors below this cannot overflow in the transformed domain.
constexpr float largest_transformed = 0x1p48f;

// The largest magnitude among some values, or NaN if there is one.
class Peak {
 public:
  // As integers, magnitudes keep their order and NaN comes last.
  NBLA_INLINE void add(Vec values) {
    const Ints bits = to_bits(abs(values));
    bits_ = bits_ > bits ? bits_ : bits;
  }
  NBLA_INLINE void add(Peak other) { bits_ = bits_ > other.bits_ ? bits_ : other.bits_; }
  NBLA_INLINE float value() const { return max_of_lanes(from_bits(bits_)); }

 private:
  Ints bits_ = {};
};

// Whether the terms of a weight gradient cancelled so far that rounding errors stand out.
//
// Any one element may be small by chance. So this takes the share of such elements, each weighted by the
// square of its terms, which leaves the verdict to those that an outlier has reached. One outlier can
// hide another in that share, so terms that dwarf most of the gradient count as severe too.
class Cancellation {
 public:
  static constexpr float small_result = 1.0f / 256;  // of its terms; one element in 300 is, by chance

  // Of `count` results in each lane, whose terms have size `terms`, `small` were small.
  NBLA_INLINE void add(Vec terms, Vec small, Vec count) {
    const Doubles size = __builtin_convertvector(terms.raw, Doubles), weight = size * size;
    small_ += weight * __builtin_convertvector(small.raw, Doubles);
    all_ += weight * __builtin_convertvector(count.raw, Doubles);
    largest_terms_.add(terms);
  }

  // Tasks end in any order. In double precision that is too little to sway the verdict.
  void add_atomically(const Cancellation& other);

  bool is_severe(const float* gradient, int64_t count) const;

 private:
  typedef double Doubles __attribute__((vector_size(8 * lanes), aligned(8)));
  Doubles small_ = {}, all_ = {};
  Peak largest_terms_;
  bool locked_ = false;
};

bool are_whole_numbers(const float* values, int64_t count);

// Not if one is an outlier, or if a filter is whole-numbered: that is how masks are counted. The weights are
// as the user has them.
bool weights_suit_winograd(const Mapping& mapping, const float* weights);

}  // namespace nbla::kernels::NBLA_ISA
