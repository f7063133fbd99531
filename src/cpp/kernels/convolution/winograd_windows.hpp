// Keeps each output of a Winograd convolution to its own window.
//
// The rounding error of an output follows the largest value in its whole tile. So an output is taken away
// from its tile, and summed directly, if its window holds nothing near that value or if the value is not
// finite. This is decided by the tile's own pixels alone, so neither the batch nor the threads have a say.
#pragma once

#include "core/thread_pool.hpp"
#include "kernels/convolution/weights.hpp"
#include "kernels/convolution/winograd_tiles.hpp"

namespace nbla::kernels::NBLA_ISA {

// Some output channels of one group. The pointers and the epilogue start at its first channels.
struct ChannelTask {
  const float* source;
  ConvWeights weights;
  float* target;
  Epilogue epilogue;
  int64_t group;
  Range outputs;

  NBLA_INLINE Range panel_from(int64_t column, int64_t width) const {
    return {outputs.begin + column, lesser(outputs.end, outputs.begin + column + width)};
  }
};

class WindowGuard {
 public:
  WindowGuard(const Tiling& tiling, const WeightBlocks& blocks, const ChannelTask& task);

  // `peaks` are those of the tiles' sources. An output that is taken away becomes padding in `targets`.
  void take_outputs(TilePixels sources, const Peak* peaks, int64_t* targets);

  // Writes the outputs that are still owed. Says whether any at all had to be summed.
  bool finish();

 private:
  using OutputSet = uint32_t;  // a bit for each output of a tile

  static constexpr int64_t most_outputs = 16, most_points = 36, most_taps = 9 * most_pieces;
  static constexpr int64_t most_owed = 4 * row_unit;

  // Those of the `candidates` whose windows hold a value of at least this magnitude.
  OutputSet reaching(float magnitude, OutputSet candidates, const int64_t* sources) const;

  void write_empty_window(int64_t target) const;
  void owe(int64_t output, const int64_t* sources, int64_t target);
  void sum_owed();

  const Mapping& m_;
  const WeightBlocks& blocks_;
  const ChannelTask& task_;

  // Tap t of output o reads entry tap_entries_[t] + output_entries_[o] of its tile's sources.
  int64_t taps_ = 0, outputs_;
  int64_t tap_entries_[most_taps], output_entries_[most_outputs];
  int64_t window_taps_[most_taps];
  OutputSet readers_[most_pieces * most_points] = {};  // of each entry

  int64_t owed_ = 0;
  int64_t owed_targets_[most_owed];
  Scratch owed_sources_;  // offsets, as (taps, most_owed)
  bool has_summed_ = false;
};

}  // namespace nbla::kernels::NBLA_ISA
