// Rounding activations to groups of levels. Each lane of a vector works on a group of its own.
#include "core/thread_pool.hpp"
#include "kernels/int8.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

using Columns = Vec[group_size];

// The largest |x0| + |x1| of any pair, or NaN. Floats without a sign are ordered like their bits.
NBLA_INLINE Vec largest_pair(const Columns& x) {
  Ints largest{};
#pragma GCC unroll 16
  for (int k = 0; k < group_size; k += 2) {
    const Ints pair = to_bits(abs(x[k]) + abs(x[k + 1]));
    largest = pair > largest ? pair : largest;
  }
  return from_bits(largest);
}

// Between these, a number and its reciprocal are both normal.
constexpr float least_size = 0x1p-118f, most_size = 0x1p120f;

// Brings groups with larger values into range, and gives what their scales must be multiplied by. An infinity
// becomes the largest level of an infinite scale, so it keeps its sign in a product.
[[gnu::noinline]] Vec shrink_huge_groups(Columns& x) {
  constexpr float shrinkage = 0x1p16f, largest_float = __FLT_MAX__;
  const Mask is_huge = !(largest_pair(x) < most_size);
  Vec factor = select(is_huge, shrinkage, 1);
  for (Vec& value : x) {
    factor = select(abs(value) <= largest_float, factor, factor + abs(value));
    const Vec finite = at_most(at_least(select(is_nan(value), 0, value), -largest_float), largest_float);
    value = select(is_huge, finite * (1 / shrinkage), value);
  }
  return factor;
}

// Writes the first `count` groups, `stride` apart. If a term follows, it leaves in x what was lost.
void round_columns(Columns& x, int64_t count, ActivationGroup* groups, int stride, bool has_next_term) {
  Vec size = largest_pair(x), factor = 1;
  if (any(!(size < most_size))) [[unlikely]] {
    factor = shrink_huge_groups(x);
    size = largest_pair(x);
  }
  size = at_least(size, least_size);
  const Vec inverse = 1 / size;
  Vec squares[4] = {};
#pragma GCC unroll group_size
  for (int k = 0; k < group_size; ++k) {
    const Vec part = x[k] * inverse;
    squares[k % 4] = fma(part, part, squares[k % 4]);
  }
  // The level of `size`. It is even, so that two equal values, or a lone one, lose nothing.
  const Vec norm = sqrt(at_least(squares[0] + squares[1], squares[2] + squares[3]));
  const Vec highest = at_most((most_activation_norm - norm_of_rounding) / norm, most_level);
  const Vec level = to_floats(truncate_to_ints(highest) & ~1), multiplier = level * inverse;

  // Adding this rounds to a whole number, and leaves it in the lowest byte of the float, with 128 added.
  constexpr float rounder = 0x1.8p23f + 128;
  constexpr uint32_t rounder_bits = __builtin_bit_cast(uint32_t, rounder), upper_bits = rounder_bits - 128;
  constexpr int words = group_size / 4;
  Vec fields[round_up(words, lanes)] = {};
  Bits sums[2] = {};
#pragma GCC unroll words
  for (int word = 0; word < words; ++word) {
    Bits bytes = Bits{} - (upper_bits + (upper_bits << 8));
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const Bits rounded = Bits(fma(x[4 * word + i], multiplier, rounder).raw);
      bytes += rounded << 8 * i;
      sums[half_of(i)] += rounded;
    }
    fields[word] = Floats(bytes ^ 0x80808080);
  }
  for (Bits& sum : sums) sum = (rounder_bits * static_cast<uint32_t>(group_size / 2) - sum) << 7;
  const Vec scales = size / level * factor;
  const Ints starts = Ints(sums[0] + sums[1]), starts_of_halves = Ints((sums[0] & 0xffff) | sums[1] << 16);

#pragma GCC unroll 2
  for (int first = 0; first < words; first += lanes) {
    Vec square[lanes];
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) square[i] = fields[first + i];
    transpose_square(square);
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i) {
      if (i < count)
        square[i].store(reinterpret_cast<float*>(groups[i * stride].words + first), lesser(lanes, words));
    }
  }
  for (int i = 0; i < count; ++i) {
    groups[i * stride].scale = scales.raw[i];
    groups[i * stride].start = starts[i];
    groups[i * stride].starts_of_halves = starts_of_halves[i];
  }
  if (!has_next_term) return;
  for (Vec& value : x)
    value = select(factor == 1, value - (fma(value, multiplier, rounder) - rounder) * scales, 0);
}

// `lanes` whole groups that follow each other, of which `count` are kept.
void quantize_groups(const float* from, int64_t count, int terms, ActivationGroup* groups) {
  Columns x;
  for_each_column(from, group_size, lanes, group_size,
                  [&](int64_t k, Vec column) NBLA_INLINE_LAMBDA { x[k] = column; });
  for (int term = 0; term < terms; ++term) round_columns(x, count, groups + term, terms, term + 1 < terms);
}

}  // namespace

void quantize_rows(const float* x, int64_t rows, int64_t depth, int terms, ActivationGroup* groups) {
  const int64_t row_groups = ceil_div(depth, group_size), total = rows * row_groups;
  parallel_for(ceil_div(total, lanes), 2 * lanes * group_size, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
      const int64_t count = lesser(lanes, total - first);
      if (depth % group_size == 0 && count == lanes) {
        quantize_groups(x + first * group_size, lanes, terms, groups + first * terms);
        continue;
      }
      float padded[lanes * group_size];
      for (int64_t i = 0, row = first / row_groups, k = first % row_groups * group_size; i < lanes; ++i) {
#pragma GCC unroll 8
        for (int j = 0; j < group_size; j += lanes, k += lanes) {
          const bool is_there = i < count && k < depth;
          const Vec values = is_there ? Vec::load(x + row * depth + k, lesser(lanes, depth - k)) : Vec(0);
          values.store(padded + i * group_size + j);
        }
        if (k < depth) continue;
        k = 0;
        ++row;
      }
      quantize_groups(padded, count, terms, groups + first * terms);
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
