#include "kernels/level_blocks.hpp"

#include "core/algorithm_note.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// So much of the depth is widened at a time. The sum is cut there for any number of rows.
constexpr int64_t stretch = 96;
// More rows than these gain little from sharing the widening, and their results leave the second cache.
constexpr int64_t most_rows = 10 * row_unit;
// How far ahead of the widening the weights are fetched.
constexpr int64_t floats_ahead = 1024;

// A panel is its blocks, and a block is rows with a word for each column: the scales, any zero points, and
// the levels as the file has them.
struct BlockPanels {
  explicit BlockPanels(const BlockShape& shape)
      : count(ceil_div(shape.columns, widest_panel)),
        head_rows(1 + shape.has_zeros),
        block_floats((head_rows + shape.block_bytes / 4) * widest_panel),
        floats(shape.blocks * block_floats) {}

  int64_t count, head_rows, block_floats, floats;
};

// A level is masked where it lies in its word, and then scaled down, which spares a shift.
template <int bits>
NBLA_INLINE void widen_word(Bits word, Vec minus_zero, Vec scale, float* to) {
  constexpr int count = 32 / bits;
  constexpr uint32_t mask = (1 << bits) - 1;
#pragma GCC unroll 16
  for (int i = 0; i < count - 1; ++i) {
    const Vec raised = to_floats(Ints(word & mask << bits * i));
    (fma(raised, 1.0f / (1 << bits * i), minus_zero) * scale).store(to + i * widest_panel);
  }
  ((to_floats(Ints(word >> (32 - bits))) + minus_zero) * scale).store(to + (count - 1) * widest_panel);
}

// It widens whole words, so it may write beyond `depths`, within the stretch.
template <int bits>
void widen_stretch(const BlockShape shape, const float* panel, Range depths, float* to) {
  constexpr int64_t count = 32 / bits;
  static_assert(stretch % count == 0);
  const BlockPanels panels(shape);
  const int64_t block_words = shape.block_bytes / 4;
  const float* block = panel + depths.begin / count / block_words * panels.block_floats;
  int64_t word = depths.begin / count % block_words;
  for (int64_t k = depths.begin; k < depths.end; k += count, to += count * widest_panel) {
    const float* const words = block + (panels.head_rows + word) * widest_panel;
#pragma GCC unroll 1
    for (int64_t j = 0; j < widest_panel; j += lanes) {
      __builtin_prefetch(words + j + floats_ahead);
      const Vec zero = shape.has_zeros ? Vec::load(block + widest_panel + j) : Vec(shape.default_zero());
      widen_word<bits>(Bits(Vec::load(words + j).raw), -zero, Vec::load(block + j), to + j);
    }
    if (++word < block_words) continue;
    word = 0;
    block += panels.block_floats;
  }
}

}  // namespace

int64_t block_packed_floats(const BlockShape& shape) {
  const BlockPanels panels(shape);
  return panels.count * panels.floats;
}

void pack_blocks(const BlockShape& shape, const BlockWeights& weights, float* packed) {
  const BlockPanels panels(shape);
  parallel_for(panels.count, 2 * panels.floats, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * widest_panel; column < end * widest_panel; ++column) {
      const int64_t first = lesser(column, shape.columns - 1) * shape.blocks;
      float* to = packed + column / widest_panel * panels.floats + column % widest_panel;
      for (int64_t block = first; block < first + shape.blocks; ++block) {
        to[0] = weights.scales[block];
        if (shape.has_zeros) to[widest_panel] = weights.zeros[block];
        to += panels.head_rows * widest_panel;
        for (int64_t byte = 0; byte < shape.block_bytes; byte += 4, to += widest_panel)
          __builtin_memcpy(to, weights.bytes + block * shape.block_bytes + byte, 4);
      }
    }
  });
}

void block_gemm(const BlockShape& shape, int64_t rows, const float* a, const float* packed, float* c,
                const Epilogue& epilogue) {
  note_algorithm("levels_blocks");
  const BlockPanels panels(shape);
  const auto widen = shape.bits == 2   ? widen_stretch<2>
                     : shape.bits == 4 ? widen_stretch<4>
                                       : widen_stretch<8>;
  const auto run_rectangle = [&](int64_t, Range band, Range columns) {
    const Scratch wide(4 * stretch * widest_panel);
    for (int64_t column = columns.begin; column < columns.end; column += widest_panel) {
      const int64_t offset = band.begin * shape.columns + column;
      for (int64_t k = 0; k < shape.depth; k += stretch) {
        const Range depths{k, lesser(k + stretch, shape.depth)};
        widen(shape, packed + column / widest_panel * panels.floats, depths, wide.as<float>());
        multiply({.rows = band.size(),
                  .columns = lesser(widest_panel, columns.end - column),
                  .depth = depths.size(),
                  .a = a + band.begin * shape.depth + k,
                  .a_row = shape.depth,
                  .b = {wide.as<float>(), widest_panel, widest_panel, 0},
                  .c = c + offset,
                  .c_row = shape.columns},
                 for_term(moved(epilogue, offset, column), c + offset, k == 0, depths.end == shape.depth));
      }
    }
  };
  for_each_rectangle({.count = 1,
                      .rows = rows,
                      .columns = shape.columns,
                      .depth = shape.depth,
                      .column_unit = widest_panel,
                      .most_columns = panels.count * widest_panel,
                      .most_rows = most_rows},
                     run_rectangle);
}

}  // namespace nbla::kernels::NBLA_ISA
