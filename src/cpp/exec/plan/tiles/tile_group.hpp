// Kernel calls that take turns on one tile after another, so that what passes between them stays in the
// cache.
#pragma once

#include "exec/plan/tiles/row_kernel.hpp"

namespace nbla::exec::plan {

// A buffer that members read or write.
struct TileArray {
  int buffer;
  int64_t bytes;
  int writer = none, last_reader = none;  // members
  int reads = 0;                          // by their operands
  bool has_rows = false;
  bool is_cut_evenly = true;  // every member takes the same share of it for a tile
  bool is_internal = false;   // nothing outside the group sees it, so it lives in a thread's scratch memory
};

struct TileMember {
  RowKernelPtr kernel;
  int inputs;
  SmallVector<int, 8> arrays;       // of each operand, or none
  SmallVector<int64_t, 8> offsets;  // of each operand in its array, in bytes
  // It feeds a halo, so it makes the rows that later members ask for rather than the tile's share. Rows that
  // the task's previous tile made are kept.
  bool on_demand = false;
};

// All members' rows are cut in proportion. No tile crosses from one segment into the next.
struct TileGrid {
  int64_t segments = 1;  // one, or the samples
  int64_t units = 1;     // of a segment; a tile is some of these
  int64_t tiles_per_segment = 1;
  int64_t tasks =
      0;  // each takes adjacent tiles; 0 if no bit depends on the cut, which then follows the threads

  int64_t tiles() const { return segments * tiles_per_segment; }
  // The share of `count` rows or bytes that falls to a tile.
  Range share(int64_t count, int64_t tile) const;
};

struct TileGroup {
  std::vector<TileMember> members;
  std::vector<TileArray> arrays;
  TileGrid grid;
  bool has_halos = false;
};

// What running a group by tiles is estimated to save, in cycles of one core. Where that is positive, this
// also sets its grid, and marks the members that run on demand.
double choose_tiles(TileGroup& group);

// The one call that stands for those of the members.
KernelCall tiled_call(TileGroup group, std::span<const KernelCall* const> calls, Plan& plan);

}  // namespace nbla::exec::plan
