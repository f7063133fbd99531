// The micro-kernels of products of a model's own levels.
#pragma once

#include "kernels/int8/byte_tile.hpp"
#include "kernels/int8/level_bytes.hpp"
#include "kernels/int8/level_panels.hpp"

namespace nbla::kernels::NBLA_ISA {

constexpr int block_panels = block_vectors / int8_panel_vectors;
using BlockSums = IntsPair[block_panels];  // of one row

// Some rows and a panel, or the two of a block, through the whole depth.
struct LevelTile {
  LevelSources sources;
  int64_t tap_words;
  const char* panel;
  int64_t panel_bytes;
  const IntsPair* starts;  // of the sums, for each panel
  const ExcessWord* excess;
  int64_t ahead, ahead_step;  // for each run it fetches a line so far past each panel's start, and moves on
};

// Gives each row's sums of a w, with `block_panels` from one row's to the next.
using LevelTileKernel = void (*)(const LevelTile& tile, IntsPair* sums);

struct LevelKernels {
  const char* name;
  int run;
  // For one row, and several panels at once. It adds to the sums of each.
  void (*of_streams)(const LevelTile& tile, const char* const* panels, int64_t count, IntsPair* sums);
  // By height, from 2 on. Those for a block are null where there are too few registers.
  LevelTileKernel of_panel[byte_tile_rows - 1], of_block[byte_tile_rows - 1];
};

const LevelKernels& level_kernels_for(const float* packed);

}  // namespace nbla::kernels::NBLA_ISA
