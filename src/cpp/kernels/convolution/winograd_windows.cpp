#include "kernels/convolution/winograd_windows.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The share of its tile's peak that a window must reach. Errors then stay below 3e-4 or so of what the window
// itself could give, and ordinary activations and gradients seldom fall short.
constexpr float least_share = 1.0f / 32;

NBLA_INLINE bool reaches(const float* pixel, int64_t channels, float magnitude) {
  for (int64_t i = 0; i < channels; i += lanes) {
    if (any(abs(Vec::load(pixel + i, lesser(lanes, channels - i))) >= magnitude)) return true;
  }
  return false;
}

}  // namespace

WindowGuard::WindowGuard(const Tiling& tiling, const WeightBlocks& blocks, const ChannelTask& task)
    : m_(tiling.mapping),
      blocks_(blocks),
      task_(task),
      outputs_(tiling.kind.height * tiling.kind.width),
      owed_sources_(8 * tiling.pieces * tiling.kind.taps * most_owed) {
  const TileKind& kind = tiling.kind;
  const int64_t row = kind.width + kind.length - 1;
  for (int64_t i = 0; i < outputs_; ++i) output_entries_[i] = i / kind.width * row + i % kind.width;

  int64_t window_taps[most_taps];
  tiling.list_taps(1, window_taps);
  for (int64_t piece = 0; piece < tiling.pieces; ++piece) {
    // The last tap comes first, since later outputs share its pixel.
    for (int64_t tap = kind.taps - 1; tap >= 0; --tap) {
      if (window_taps[piece * kind.taps + tap] < 0) continue;
      const int64_t entry = piece * kind.points + tap / kind.length * row + tap % kind.length;
      window_taps_[taps_] = window_taps[piece * kind.taps + tap];
      tap_entries_[taps_++] = entry;
      for (int64_t i = 0; i < outputs_; ++i) readers_[entry + output_entries_[i]] |= 1u << i;
    }
  }
}

WindowGuard::OutputSet WindowGuard::reaching(float magnitude, OutputSet candidates,
                                             const int64_t* sources) const {
  OutputSet found = 0;
  for (OutputSet open = candidates; open; open &= (open - 1) & ~found) {
    const int64_t corner = output_entries_[__builtin_ctz(open)];
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t entry = corner + tap_entries_[tap];
      if (sources[entry] < 0 || !reaches(task_.source + sources[entry], m_.inputs, magnitude)) continue;
      found |= readers_[entry];
      break;
    }
  }
  return found & candidates;
}

void WindowGuard::take_outputs(TilePixels pixels, const Peak* peaks, int64_t* targets) {
  for (int64_t tile = 0; tile < pixels.tiles; ++tile, targets += outputs_) {
    const float peak = peaks[tile].value();
    if (peak == 0) continue;
    const int64_t* sources = pixels.offsets + tile * pixels.stride;
    OutputSet taken = (1u << outputs_) - 1;
    if (targets[outputs_ - 1] < 0) {  // the tile overhangs the image
      for (int64_t i = 0; i < outputs_; ++i) taken &= ~(OutputSet{targets[i] < 0} << i);
    }
    OutputSet to_sum = taken;
    if (peak < largest_transformed) {
      taken &= ~reaching(peak * least_share, taken, sources);
      to_sum = reaching(__FLT_MIN__, taken, sources);
    }
    for (; taken; taken &= taken - 1) {
      const int output = __builtin_ctz(taken);
      to_sum >> output & 1 ? owe(output, sources, targets[output]) : write_empty_window(targets[output]);
      targets[output] = -1;
    }
  }
}

bool WindowGuard::finish() {
  if (owed_ > 0) sum_owed();
  return has_summed_;
}

void WindowGuard::write_empty_window(int64_t target) const {
  const int64_t channels = task_.outputs.size();
  for_each_vector(channels, [&](int64_t channel, int64_t count) {
    Finisher(task_.epilogue, channel, count).store(0, task_.target, target + channel);
  });
  activate(task_.epilogue, task_.target + target, 1, channels, channels);
}

void WindowGuard::owe(int64_t output, const int64_t* sources, int64_t target) {
  for (int64_t tap = 0; tap < taps_; ++tap)
    owed_sources_.as<int64_t>()[tap * most_owed + owed_] =
        sources[tap_entries_[tap] + output_entries_[output]];
  owed_targets_[owed_++] = target;
  if (owed_ == most_owed) sum_owed();
}

// As `conv_direct` does, with a row for each owed pixel.
void WindowGuard::sum_owed() {
  const Scratch zeros(4 * blocks_.depth), pointers(8 * taps_ * most_owed);
  const Scratch buffer(task_.weights.packed ? 0 : 4 * blocks_.buffer_floats(1));
  __builtin_memset(zeros.as<float>(), 0, 4 * blocks_.depth);
  int64_t weight_offsets[most_taps];
  const Segments segments{taps_, pointers.as<const float*>(), most_owed, weight_offsets};

  for (Range inputs = blocks_.inputs_from(0); inputs.size() > 0; inputs = blocks_.inputs_from(inputs.end)) {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      weight_offsets[tap] = window_taps_[tap] * inputs.size() * blocks_.width;
      for (int64_t i = tap * most_owed; i < tap * most_owed + owed_; ++i) {
        const int64_t offset = owed_sources_.as<int64_t>()[i];
        pointers.as<const float*>()[i] =
            offset < 0 ? zeros.as<float>() : task_.source + offset + inputs.begin;
      }
    }
    for (int64_t column = 0; column < task_.outputs.size(); column += blocks_.width) {
      const Range outputs = task_.panel_from(column, blocks_.width);
      float* const target = task_.target + column;
      multiply({.rows = owed_,
                .columns = outputs.size(),
                .depth = inputs.size(),
                .segments = &segments,
                .b = blocks_.fetch(task_.weights, task_.group, inputs, outputs, buffer.as<float>()),
                .c = target,
                .c_row = 0,
                .c_offsets = owed_targets_},
               for_term(moved(task_.epilogue, column, column), target, inputs.begin == 0,
                        inputs.end == m_.inputs));
    }
  }
  owed_ = 0;
  has_summed_ = true;
}

}  // namespace nbla::kernels::NBLA_ISA
