// Choosing the format of packed weights, and converting to and from it.
#include "kernels/gemm/weight_panels.hpp"

#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/tile_products.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The format comes first, on a cache line of its own.
constexpr int64_t header_floats = line_floats;

// Smaller weights may well stay in the first cache, and then widening them would gain nothing.
constexpr int64_t least_narrowed_weights = 1 << 13;

Mask loses_bits(Vec x, WeightFormat format) {
  if (format == WeightFormat::bfloat16) return is_nonzero(to_bits(x) & 0xffff);
  char halves[2 * lanes];
  store_float16(x, halves);
  return is_nonzero(to_bits(load_float16(halves)) ^ to_bits(x));
}

bool holds(WeightFormat format, Region weights) {
  for (int64_t row = 0; row < weights.rows; ++row) {
    Mask lost = first_lanes(0);
    for_each_vector(weights.floats, [&](int64_t i, int64_t count) NBLA_INLINE_LAMBDA {
      lost = lost || loses_bits(Vec::load(weights.start + row * weights.stride + i, count), format);
    });
    if (any(lost)) return false;
  }
  return true;
}

void narrow_panel(const float* from, int64_t depth, WeightFormat format, char* to) {
  for (int64_t i = 0; i < depth * widest_panel; i += 2 * lanes) {
    const Vec first = Vec::load(from + i), second = Vec::load(from + i + lanes);
    if (format == WeightFormat::bfloat16) {
      store_bfloat16_pair(first, second, to + 2 * i);
    } else {
      store_float16(first, to + 2 * i);
      store_float16(second, to + 2 * (i + lanes));
    }
  }
}

template <WeightFormat format>
void widen_panel(const char* from, int64_t depth, float* to) {
  for (int64_t k = 0; k < depth; ++k, from += panel_row_bytes(format), to += widest_panel) {
    Vec row[tile_vectors];
    load_panel_row<format>(from, row);
#pragma GCC unroll 4
    for (int v = 0; v < tile_vectors; ++v) row[v].store(to + v * lanes);
  }
}

}  // namespace

Panels widen_panels(WeightPanels from, int64_t depth, int64_t columns, float* to) {
  const auto widen = from.format == WeightFormat::bfloat16 ? widen_panel<WeightFormat::bfloat16>
                                                           : widen_panel<WeightFormat::float16>;
  for (int64_t column = 0; column < columns; column += widest_panel, from.data += from.panel_bytes)
    widen(from.data, depth, to + column * depth);
  return {to, widest_panel, widest_panel, depth * widest_panel};
}

WeightFormat least_weight_format(const Gemm& product, const float* b) {
  const Region weights = region_of(b, product.b, product.k, product.n);
  if (!weights.start || panel_width(product.n) != widest_panel ||
      product.k * product.n < least_narrowed_weights)
    return WeightFormat::float32;
  if (holds(WeightFormat::bfloat16, weights)) return WeightFormat::bfloat16;
  return widens_float16 && holds(WeightFormat::float16, weights) ? WeightFormat::float16
                                                                 : WeightFormat::float32;
}

int64_t packed_weight_floats(const Gemm& product, WeightFormat format) {
  return header_floats + gemm_packed_floats(product) / (format == WeightFormat::float32 ? 1 : 2);
}

void pack_weight_matrix(const Gemm& product, const float* b, WeightFormat format, float* packed) {
  __builtin_memset(packed, 0, 4 * header_floats);
  packed[0] = static_cast<float>(format);
  if (format == WeightFormat::float32) return gemm_pack(product, b, packed + header_floats);
  constexpr int64_t band = 256;  // rows that pass through the first cache at a time
  char* const panels = reinterpret_cast<char*>(packed + header_floats);
  parallel_for(
      ceil_div(product.n, widest_panel), 2 * product.k * widest_panel, [&](int64_t begin, int64_t end) {
        const Scratch scratch(4 * band * widest_panel);
        float* const wide = scratch.as<float>();
        for (int64_t k = 0; k < product.k; k += band) {
          for (int64_t panel = begin; panel < end; ++panel) {
            const int64_t column = panel * widest_panel, columns = lesser(widest_panel, product.n - column);
            const int64_t depth = lesser(band, product.k - k);
            if (columns < widest_panel) __builtin_memset(wide, 0, 4 * depth * widest_panel);
            pack_panels(b + k * product.b.row + column * product.b.column, product.b, depth, columns,
                        widest_panel, wide);
            narrow_panel(wide, depth, format, panels + (panel * product.k + k) * panel_row_bytes(format));
          }
        }
      });
}

const float* float_panels_of(const Gemm& product, const float* packed, float* room) {
  const auto format = static_cast<WeightFormat>(static_cast<int>(packed[0]));
  const char* const data = reinterpret_cast<const char*>(packed + header_floats);
  if (format == WeightFormat::float32) return packed + header_floats;
  return widen_panels({data, format, product.k * panel_row_bytes(format)}, product.k, product.n, room).data;
}

void gemm_by_weights(const Gemm& product, const float* a, const float* packed, float* c,
                     const Epilogue& epilogue, void* workspace) {
  const auto format = static_cast<WeightFormat>(static_cast<int>(packed[0]));
  multiply_by_panels(product, a, packed + header_floats, format, c, epilogue, workspace);
}

}  // namespace nbla::kernels::NBLA_ISA
