// Packed weights in any format: panels that run through the whole depth, one after another.
#pragma once

#include "kernels/gemm/block.hpp"
#include "kernels/gemm_weights.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int64_t line_bytes = 4 * line_floats;

// Of one row of a panel. Panels of 16 bits always have the full width.
NBLA_INLINE constexpr int64_t panel_row_bytes(WeightFormat format) {
  return widest_panel * (format == WeightFormat::float32 ? 4 : 2);
}

// SSE2 has no instruction for it.
constexpr bool widens_float16 = lanes > 4 || vector_registers > 16;

// Every processor with AVX2 has F16C. These name its instructions, so that no compiler flag has to.
NBLA_INLINE Vec load_float16([[maybe_unused]] const char* from) {
  Floats floats{};
#if defined(__AVX2__)
  asm("vcvtph2ps %1, %0" : "=v"(floats) : "m"(*reinterpret_cast<const char (*)[2 * lanes]>(from)));
#elif defined(__aarch64__)
  floats = Floats(vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(reinterpret_cast<const uint8_t*>(from)))));
#endif
  return floats;
}
NBLA_INLINE void store_float16([[maybe_unused]] Vec x, [[maybe_unused]] char* to) {
#if defined(__AVX2__)
  asm("vcvtps2ph $0, %1, %0" : "=m"(*reinterpret_cast<char (*)[2 * lanes]>(to)) : "v"(x.raw));
#elif defined(__aarch64__)
  vst1_u8(reinterpret_cast<uint8_t*>(to), vreinterpret_u8_f16(vcvt_f16_f32(x.raw)));
#endif
}

// Two vectors of bfloat16 share the lanes of one, so that a shift and a mask part them.
NBLA_INLINE void load_bfloat16_pair(const void* from, Vec& first, Vec& second) {
  const Bits both = Bits(Vec::load(static_cast<const float*>(from)).raw);
  first = Floats(both << 16);
  second = Floats(both & 0xffff0000);
}
NBLA_INLINE void store_bfloat16_pair(Vec first, Vec second, void* to) {
  Vec(Floats(Bits(first.raw) >> 16 | (Bits(second.raw) & 0xffff0000))).store(static_cast<float*>(to));
}

template <WeightFormat format>
NBLA_INLINE void load_panel_row(const char* from, Vec (&row)[tile_vectors]) {
#pragma GCC unroll 4
  for (int v = 0; v < tile_vectors; ++v) {
    if (format == WeightFormat::float32) row[v] = Vec::load(reinterpret_cast<const float*>(from) + v * lanes);
    if (format == WeightFormat::float16) row[v] = load_float16(from + 2 * v * lanes);
    if (format == WeightFormat::bfloat16 && v % 2 == 0)
      load_bfloat16_pair(from + 2 * v * lanes, row[v], row[v + 1]);
  }
}

// The part of some packed weights from one row of one panel on.
struct WeightPanels {
  const char* data;
  WeightFormat format;
  int64_t panel_bytes;
};

// Copies (depth x columns) of 16-bit panels into dense ones of float32.
Panels widen_panels(WeightPanels from, int64_t depth, int64_t columns, float* to);

// How tiles of a few rows share a range of panels. Tiles that lie one below the other fetch the next panel
// between them. A lone tile leaves that to the processor, which draws most from memory when it follows
// several streams. So it works on several panels at once, each from a stretch of its own.
struct PanelStreams {
  NBLA_INLINE PanelStreams(int64_t panel_count, int64_t most_streams)
      : panels(panel_count), length(ceil_div(panels, most_streams)) {}

  // Step i, below `length`, takes the panels i, i + length, i + 2 length and so on. This is how many.
  NBLA_INLINE int64_t count_at(int64_t step) const { return ceil_div(panels - step, length); }

  int64_t panels, length;
};

// c = a b for so few rows that fetching b takes much of the time. It reads b once, in the order of memory,
// and widens it in registers.
struct FewRows {
  int64_t rows, columns, depth;
  int64_t depth_block;  // the sum is made in blocks of this length, as for many rows
  const float* a;
  int64_t a_row;
  WeightPanels b;
  float* c;
  int64_t c_row;
};
void multiply_few_rows(const FewRows& product, const Epilogue& epilogue);

// `gemm_packed`, for any format.
void multiply_by_panels(const Gemm& product, const float* a, const float* panels, WeightFormat format,
                        float* c, const Epilogue& epilogue, void* workspace);

}  // namespace nbla::kernels::NBLA_ISA
