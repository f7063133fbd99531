// Rounding activations to a model's own levels, and the way back.
#include "core/thread_pool.hpp"
#include "kernels/int8/level_bytes.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

class Quantizer {
 public:
  NBLA_INLINE Quantizer(float divisor, float zero, float highest)
      : rounding_(-zero, highest - zero, static_cast<int32_t>(zero)),
        divisor_(divisor),
        inverse_(1 / divisor),
        sure_within_(__builtin_isnormal(1 / divisor) ? 0.5f - most_error : 0) {}

  // Multiplying by the inverse is faster than dividing, and finds the same level unless it comes close to a
  // half. It says whether any x is NaN.
  NBLA_INLINE bool round(const Vec (&x)[block_vectors], BlockLevels& levels) const {
    Mask is_sure = first_lanes(lanes);
#pragma GCC unroll block_vectors
    for (int v = 0; v < block_vectors; ++v) {
      const Vec steps = rounding_.clamped(x[v] * inverse_);
      is_sure = is_sure && abs(steps - ((steps + level_rounder) - level_rounder)) < sure_within_;
      levels[v] = rounding_.level_of_clamped(steps);
    }
    if (!any(!is_sure)) [[likely]]
      return false;
    bool has_nan = false;
#pragma GCC unroll block_vectors
    for (int v = 0; v < block_vectors; ++v) {
      const Vec steps = x[v] / divisor_;
      has_nan |= any(is_nan(steps));
      levels[v] = rounding_.level(select(is_nan(steps), 0, steps));
    }
    return has_nan;
  }

  NBLA_INLINE bool gives_nan(float x) const { return any(is_nan(x / divisor_)); }

 private:
  // Three roundings of a quotient below 256 move it by less than this.
  static constexpr float most_error = 0x1p-14f;

  LevelRounding rounding_;
  Vec divisor_, inverse_, sure_within_;
};

// Rows whose words follow each other without a gap, or one row.
void quantize_row_range(const float* x, Range rows, int64_t depth, const Quantizer quantizer,
                        const LevelWriter& writer) {
  const float* const from = x + rows.begin * depth;
  float* const to = writer.row(rows.begin);
  const auto quantize_block = [&](int64_t first, int64_t count) NBLA_INLINE_LAMBDA {
    Vec values[block_vectors];
#pragma GCC unroll block_vectors
    for (int v = 0; v < block_vectors; ++v)
      values[v] = Vec::load(from + first + v * lanes, bounded(count - v * lanes, 0, lanes));
    BlockLevels levels;
    const bool has_nan = quantizer.round(values, levels);
    as_bytes(levels).store(to + first / 4, level_words(count));
    for (int64_t i = first; has_nan && i < first + count; ++i) {
      if (quantizer.gives_nan(from[i])) writer.mark_nan(rows.begin + i / depth);
    }
  };
  const int64_t total = rows.size() * depth, whole = total - total % block_width;
  for (int64_t first = 0; first < whole; first += block_width) quantize_block(first, block_width);
  if (whole < total) quantize_block(whole, total - whole);
}

// Pixels of one image whose channels are `plane` apart, and make one word.
void quantize_planes(const float* x, Range pixels, int64_t depth, int64_t plane, const Quantizer quantizer,
                     const LevelWriter& writer) {
  const float* const from = x + pixels.begin / plane * depth * plane + pixels.begin % plane;
  for (int64_t first = 0; first < pixels.size(); first += lanes) {
    const int64_t count = lesser(lanes, pixels.size() - first);
    Vec values[block_vectors];
#pragma GCC unroll block_vectors
    for (int v = 0; v < block_vectors; ++v)
      values[v] = v < depth ? Vec::load(from + v * plane + first, count) : Vec(0);
    BlockLevels levels;
    const bool has_nan = quantizer.round(values, levels);
    as_interleaved_bytes(levels).store(writer.row(pixels.begin + first), count);
    for (int64_t i = 0; has_nan && i < depth * count; ++i) {
      const int64_t pixel = first + i % count;
      if (quantizer.gives_nan(from[i / count * plane + pixel])) writer.mark_nan(pixels.begin + pixel);
    }
  }
}

}  // namespace

void quantize_to_levels(const float* x, const LevelBufferLayout& layout, int64_t plane, const LevelRule& rule,
                        float* buffer) {
  // A zero point that is NaN makes all NaN.
  const bool has_zero = rule.zero == rule.zero;
  const float zero = has_zero ? rule.zero : 0;
  const LevelWriter writer(buffer, layout);
  writer.begin({has_zero ? rule.scale : rule.zero, static_cast<int32_t>(zero)});
  const Quantizer quantizer(rule.divisor, zero, rule.highest);
  const int64_t depth = layout.depth;
  parallel_for(layout.rows, 2 * depth, [&](int64_t begin, int64_t end) {
    for (Range rows{begin, begin}; rows.end < end;) {
      if (plane > 1) {
        rows = {rows.end, lesser(end, round_up(rows.end + 1, plane))};
        quantize_planes(x, rows, depth, plane, quantizer, writer);
      } else {
        rows = {rows.end, depth % 4 == 0 ? end : rows.end + 1};
        quantize_row_range(x, rows, depth, quantizer, writer);
      }
    }
  });
}

void dequantize_levels(const float* buffer, const LevelBufferLayout& layout, float* y) {
  const LevelRows x = layout.rows_in(buffer);
  parallel_for(layout.rows, 2 * layout.depth, [&](int64_t begin, int64_t end) {
    const int64_t depth = layout.depth;
    const Vec zero = x.scale.zero;
    for (int64_t row = begin; row < end; ++row) {
      const Vec scale = x.nan_marks && x.nan_marks[row] ? __builtin_nanf("") : x.scale.scale;
      const float* const from = x.words + row * level_words(depth);
      float* const to = y + row * depth;
      for_each_vector(depth, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
        ((load_levels(from + i / 4) - zero) * scale).store(to + i, used);
      });
    }
  });
}

void round_to_grid(const float* x, int64_t count, const LevelGrid& grid, float* y) {
  parallel_for(count, 2, [&](int64_t begin, int64_t end) {
    const Vec step = grid.step, low = grid.low, high = grid.high;
    for_each_vector(end - begin, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
      const Vec level = at_most(at_least(rint(Vec::load(x + begin + i, used) / step), low), high);
      // Adding zero leaves no negative one, which integers do not have.
      ((level + 0) * step).store(y + begin + i, used);
    });
  });
}

}  // namespace nbla::kernels::NBLA_ISA
