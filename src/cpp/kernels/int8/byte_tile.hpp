// The inner loop of products with long sums: a tile of 32-bit sums of unsigned activations times signed
// weights, which stays in registers.
#pragma once

#include "kernels/int8/dot.hpp"

namespace nbla::kernels::NBLA_ISA {

// The sums take three quarters of the registers, and a word of weights most of the others.
constexpr int byte_tile_rows = 6, byte_tile_vectors = vector_registers / 8;
constexpr int64_t byte_panel_width = byte_tile_vectors * lanes;

// Four adjacent weights of each column of a panel.
using WeightWord = Ints[byte_tile_vectors];

// sums[r][v] += word `word` of row r, times `weights`.
template <int rows, int vectors>
NBLA_INLINE void add_byte_word(Ints (&sums)[rows][vectors], const int32_t* const (&a)[rows], int64_t word,
                               const Ints (&weights)[vectors]) {
  Ints w[vectors];
#pragma GCC unroll 4
  for (int v = 0; v < vectors; ++v) w[v] = weights[v];
#pragma GCC unroll 8
  for (int r = 0; r < rows; ++r) {
    const Ints levels = broadcast(a[r][word]);
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) add_by_vnni(sums[r][v], levels, w[v]);
  }
}

}  // namespace nbla::kernels::NBLA_ISA
