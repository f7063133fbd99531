// Lifetimes in, offsets out.
#pragma once

#include <cstdint>
#include <vector>

namespace nbla::exec::plan {

// Live from `first` to `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first, last;
};

struct Placement {
  std::vector<int64_t> offsets;  // aligned, and such that no two live blocks overlap
  int64_t bytes = 0;
};

// Takes time near-linear in the number of blocks.
Placement place_in_arena(const std::vector<Lifetime>& blocks);

// The bytes that are live at each moment, up to the first one after all blocks.
std::vector<int64_t> live_bytes(const std::vector<Lifetime>& blocks);

// The most bytes that are live at once, which no placement can beat.
int64_t peak_bytes(const std::vector<Lifetime>& blocks);

}  // namespace nbla::exec::plan
