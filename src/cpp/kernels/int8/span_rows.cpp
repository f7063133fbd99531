// Rounding activations to spans of levels. The scales of `lanes` rows are worked out together.
#include "core/thread_pool.hpp"
#include "kernels/int8/level_bytes.hpp"
#include "kernels/int8/span_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr float top_level = UINT8_MAX;
// It keeps a scale and its reciprocal normal.
constexpr float least_scale = 0x1p-118f;
constexpr uint32_t sign_bit = 1u << 31;

template <class Lanes>
NBLA_INLINE Lanes larger(Lanes a, Lanes b) {
  return a > b ? a : b;
}

// Lane i of the result is the largest lane of vectors[i].
template <class Lanes>
NBLA_INLINE Lanes largest_of_each(Lanes (&vectors)[lanes]) {
  const auto of_pairs = []<int... i>(Lanes a, Lanes b, std::integer_sequence<int, i...>) NBLA_INLINE_LAMBDA {
    return larger<Lanes>(__builtin_shufflevector(a, b, 2 * i...),
                         __builtin_shufflevector(a, b, 2 * i + 1 ...));
  };
#pragma GCC unroll 4
  for (int count = lanes / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i)
      vectors[i] = of_pairs(vectors[2 * i], vectors[2 * i + 1], std::make_integer_sequence<int, lanes>());
  }
  return vectors[0];
}

// With AVX, `as_bytes` saturates, so no clamp is needed there.
NBLA_INLINE Ints nearest_level(Vec x) {
#if defined(__AVX512F__)
  return Ints(_mm512_cvtps_epi32(x.raw));
#elif defined(__AVX2__)
  return Ints(_mm256_cvtps_epi32(x.raw));
#else
  return truncate_to_ints(at_most(at_least(rint(x), 0), top_level));
#endif
}

// Writes the words of levels = rint(level_of(x)), padded to whole steps.
NBLA_INLINE void store_levels(const float* x, int64_t length, float* words, auto level_of) {
  const auto store = [&](int64_t k, int64_t count) NBLA_INLINE_LAMBDA {
    BlockLevels levels;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i)
      levels[i] = nearest_level(level_of(Vec::load(x + k + i * lanes, bounded(count - i * lanes, 0, lanes))));
    as_bytes(levels).store(words + k / 4, round_up(ceil_div(count, 4), span_step));
  };
  int64_t k = 0;
  for (; k + 4 * lanes <= length; k += 4 * lanes) store(k, 4 * lanes);
  if (k < length) store(k, length - k);
}

// An infinity becomes a level of 1 or -1 under an infinite scale, so it keeps its sign in a product.
[[gnu::noinline]] SpanScale store_infinities(const float* x, int64_t length, float scale, float* words) {
  store_levels(x, length, words, [](Vec value) NBLA_INLINE_LAMBDA {
    return select(abs(value) > __FLT_MAX__, copysign(1, value), 0) + 1;
  });
  return {scale, 1};
}

// Lane r of the result is the largest of `least` and the bits of row r. `all_bits` gathers every set bit.
template <class Lanes>
NBLA_INLINE Vec largest_bits(const float* x, int64_t x_stride, int64_t rows, int64_t length, Lanes least,
                             Ints& all_bits) {
  Lanes largest[lanes];
  for (int64_t r = 0; r < lanes; ++r, x += x_stride) {
    Lanes found = least;
    const int64_t end = r < rows ? length : 0;
    int64_t k = 0;
    for (; k + 4 * lanes <= end; k += 4 * lanes) {
      Lanes bits[4];
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) bits[i] = Lanes(to_bits(Vec::load(x + k + i * lanes)));
      found = larger(found, larger(larger(bits[0], bits[1]), larger(bits[2], bits[3])));
      all_bits |= Ints(bits[0] | bits[1] | bits[2] | bits[3]);
    }
    for (; k < end; k += lanes) {
      const Ints bits = to_bits(Vec::load(x + k, lesser(lanes, end - k)));
      found = larger(found, Lanes(bits));
      all_bits |= bits;
    }
    largest[r] = found;
  }
  return from_bits(Ints(largest_of_each(largest)));
}

// At most `lanes` rows.
void quantize_block(const float* x, int64_t x_stride, int64_t rows, int64_t length, float* words,
                    float* scales, int64_t level_stride) {
  // As signed numbers, the bits of positive floats are ordered like them. As unsigned ones, those of negative
  // floats are ordered like their sizes. NaN comes last in both.
  Ints all_bits{};
  const Vec high = largest_bits(x, x_stride, rows, length, Ints{}, all_bits);
  const bool has_signs = any(is_nonzero(all_bits & INT32_MIN));
  const Vec low =
      has_signs ? largest_bits(x, x_stride, rows, length, Bits{} + sign_bit, all_bits) : Vec(-0.f);
  // Halves, since the whole range may be beyond a float's.
  const Vec scale = at_least((high * 0.5f - low * 0.5f) / (top_level / 2), least_scale);
  const Vec inverse = 1 / scale, zero = rint(abs(low) * inverse);
  for (int64_t r = 0; r < rows; ++r, x += x_stride, words += level_stride, scales += level_stride) {
    SpanScale found{scale.raw[r], zero.raw[r]};
    if (found.scale <= __FLT_MAX__) [[likely]] {
      const Vec multiplier = inverse.raw[r], shift = found.zero;
      store_levels(x, length, words,
                   [&](Vec value) NBLA_INLINE_LAMBDA { return fma(value, multiplier, shift); });
    } else {
      found = store_infinities(x, length, found.scale, words);
    }
    __builtin_memcpy(scales, &found, sizeof found);
  }
}

}  // namespace

void quantize_span(const float* x, int64_t x_stride, int64_t rows, int64_t depth, int64_t span,
                   float* levels) {
  const SpanRow row(depth);
  const int64_t first = span * row.length;
  for (int64_t r = 0; r < rows; r += lanes) {
    float* const to = levels + r * row.floats;
    quantize_block(x + r * x_stride, x_stride, lesser(lanes, rows - r), lesser(row.length, depth - first),
                   to + first / 4, to + row.scale_offset(span), row.floats);
  }
}

void quantize_spans(const float* x, int64_t x_stride, int64_t rows, int64_t depth, float* levels) {
  const SpanRow row(depth);
  for (int64_t first = 0; first < rows; first += lanes) {
    for (int64_t span = 0; span < row.spans; ++span) {
      quantize_span(x + first * x_stride + span * row.length, x_stride, lesser(lanes, rows - first), depth,
                    span, levels + first * row.floats);
    }
  }
}

void quantize_to_spans(const float* x, int64_t rows, int64_t depth, float* levels) {
  const int64_t row_floats = SpanRow(depth).floats;
  parallel_for(rows, depth + depth / 4, [&](int64_t begin, int64_t end) {
    quantize_spans(x + begin * depth, depth, end - begin, depth, levels + begin * row_floats);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
