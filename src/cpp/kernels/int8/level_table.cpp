// Looking levels up in a table.
#include "core/algorithm_note.hpp"
#include "core/thread_pool.hpp"
#include "kernels/int8/level_bytes.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

#if defined(__AVX2__)
using Bytes = int8_t __attribute__((vector_size(4 * lanes)));

// Within each 16 bytes: entry i % 16, or zero for a negative i.
NBLA_INLINE Bytes shuffle_bytes(Bytes entries, Bytes i) {
#if defined(__AVX512F__)
  return Bytes(_mm512_shuffle_epi8(__m512i(entries), __m512i(i)));
#else
  return Bytes(_mm256_shuffle_epi8(__m256i(entries), __m256i(i)));
#endif
}

// Each half of the table has 8 lines of 16 entries. A line is held as its XOR with the one before, so an
// entry is the XOR over all lines up to its own. Those are the lines k for which i - 16 k is not negative.
class TableLookup {
 public:
  explicit TableLookup(const LevelTable& table) {
    for (int line = 0; line < 2 * half_lines; ++line) {
      const uint8_t* const entries = table.levels + 16 * line;
      uint8_t changes[16];
      for (int i = 0; i < 16; ++i) changes[i] = entries[i] ^ (line % half_lines ? entries[i - 16] : 0);
      for (size_t i = 0; i < sizeof(Bytes); i += 16)
        __builtin_memcpy(reinterpret_cast<char*>(lines_ + line) + i, changes, 16);
    }
  }

  NBLA_INLINE Vec operator()(Vec words) const {
    const Bytes levels = Bytes(words.raw);
    Bytes index = levels & 127, lower{}, upper{};
#pragma GCC unroll half_lines
    for (int line = 0; line < half_lines; ++line, index -= 16) {
      lower ^= shuffle_bytes(lines_[line], index);
      upper ^= shuffle_bytes(lines_[half_lines + line], index);
    }
    return Floats(levels < 0 ? upper : lower);
  }

 private:
  static constexpr int half_lines = 8;

  Bytes lines_[2 * half_lines];
};
#else
struct TableLookup {
  NBLA_INLINE Vec operator()(Vec words) const {
    Bits found{};
    for (int lane = 0; lane < lanes; ++lane) {
      for (int shift = 0; shift < 32; shift += 8)
        found[lane] |= uint32_t{table.levels[Bits(words.raw)[lane] >> shift & 0xff]} << shift;
    }
    return Floats(found);
  }

  const LevelTable& table;
};
#endif

}  // namespace

void look_up_levels(const float* x, const LevelBufferLayout& layout, const LevelTable& table,
                    const LevelGrid& grid, float* y) {
  note_algorithm("levels_table");
  const LevelRows source = layout.rows_in(x);
  const LevelWriter writer(y, layout);
  writer.begin(scale_of_grid(grid), x == y);
  for (int64_t row = 0; source.nan_marks && row < layout.rows; ++row) {
    if (source.nan_marks[row]) writer.mark_nan(row);
  }
  const int64_t words = layout.rows * level_words(layout.depth);
  parallel_for(ceil_div(words, lanes), 8 * lanes, [&](int64_t begin, int64_t end) {
    const TableLookup look_up{table};
    const float* const from = source.words + begin * lanes;
    float* const to = writer.row(0) + begin * lanes;
    for_each_vector(lesser(end * lanes, words) - begin * lanes,
                    [&](int64_t i, int64_t used)
                        NBLA_INLINE_LAMBDA { look_up(Vec::load(from + i, used)).store(to + i, used); });
  });
}

}  // namespace nbla::kernels::NBLA_ISA
