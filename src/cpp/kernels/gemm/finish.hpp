// Applying an Epilogue.
#pragma once

#include "kernels/epilogue.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

// The same epilogue, for the part of the output that starts `offset` floats in, at `column`.
NBLA_INLINE Epilogue moved(Epilogue epilogue, int64_t offset, int64_t column) {
  if (epilogue.bias) epilogue.bias += column;
  if (epilogue.addend) epilogue.addend += offset;
  return epilogue;
}

// The epilogue for one term of a sum that gathers in `out`: the first brings in the bias and the addend, and
// the last clamps and activates.
NBLA_INLINE Epilogue for_term(Epilogue epilogue, const float* out, bool first, bool last) {
  if (!first) {
    epilogue.bias = nullptr;
    epilogue.addend = out;
  }
  return last ? epilogue
              : Epilogue{.scale = epilogue.scale, .bias = epilogue.bias, .addend = epilogue.addend};
}

NBLA_INLINE bool clamps(const Epilogue& epilogue) {
  return epilogue.low != -__builtin_inff() || epilogue.high != __builtin_inff();
}

// All of an epilogue but its activation, for `count` adjacent columns.
class Finisher {
 public:
  NBLA_INLINE Finisher(const Epilogue& epilogue, int64_t column, int64_t count)
      : scale_(epilogue.scale),
        bias_(epilogue.bias ? Vec::load(epilogue.bias + column, count) : Vec(0)),
        low_(epilogue.low),
        high_(epilogue.high),
        addend_(epilogue.addend),
        count_(count) {}

  NBLA_INLINE void store(Vec result, float* out, int64_t offset) const {
    result = fma(result, scale_, bias_);
    if (addend_) result += Vec::load(addend_ + offset, count_);
    at_most(at_least(result, low_), high_).store(out + offset, count_);
  }

 private:
  Vec scale_, bias_, low_, high_;
  const float* addend_;
  int64_t count_;
};

NBLA_INLINE void activate(const Epilogue& epilogue, float* out, int64_t rows, int64_t columns,
                          int64_t row_stride) {
  if (!epilogue.activation) return;
  if (columns == row_stride)
    return epilogue.activation(epilogue.activation_formula, &out, out, rows * columns);
  for (int64_t row = 0; row < rows; ++row, out += row_stride) {
    epilogue.activation(epilogue.activation_formula, &out, out, columns);
  }
}

}  // namespace nbla::kernels::NBLA_ISA
