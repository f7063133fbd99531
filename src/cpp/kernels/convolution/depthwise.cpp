// Depthwise convolution, and any other whose groups are so small that several share a vector.
//
// Each lane convolves its own source channel. A group with several channels takes several turns: in turn r,
// input i weighs for output (r - i) mod turns, and the lanes are then shuffled to where those outputs lie. So
// no lane ever multiplies another group's values.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/convolution/depthwise_rows.hpp"
#include "kernels/convolution/partial_weights.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int taps_at_once = 9;

// Which channels the vectors hold. A set is the groups of one vector.
struct Lanes {
  explicit Lanes(const Mapping& m)
      : m(m),
        turns(greater(m.inputs, m.outputs)),
        groups(lanes / turns),
        sets(ceil_div(m.conv.groups, groups)) {}

  int64_t groups_in(int64_t set) const { return lesser(groups, m.conv.groups - set * groups); }
  int64_t weight_floats() const { return sets * turns * m.taps * lanes; }

  // Calls visit(source lane, target lane, offset in the user's weights of the set) for each pair of a turn.
  template <class Visit>
  void for_each_pair(int64_t group_count, int64_t turn, Visit visit) const {
    for (int64_t input = 0; input < m.inputs; ++input) {
      const int64_t output = turn - input + (input > turn ? turns : 0);
      for (int64_t group = 0; output < m.outputs && group < group_count; ++group) {
        visit(group * m.inputs + input, group * m.outputs + output,
              group * m.inputs * m.outputs * m.taps + input * m.input_stride + output * m.output_stride);
      }
    }
  }
  int64_t first_weight(int64_t set) const { return set * groups * m.inputs * m.outputs * m.taps; }

  // For each turn and each lane on one side, its partner on the other side, or -1.
  void list_partners(bool of_targets, Ints* partners) const {
    for (int64_t turn = 0; turn < turns; ++turn) {
      partners[turn] = Ints{} - 1;
      for_each_pair(groups, turn, [&](int64_t source, int64_t target, int64_t) {
        partners[turn][of_targets ? target : source] = static_cast<int32_t>(of_targets ? source : target);
      });
    }
  }

  const Mapping& m;
  int64_t turns, groups, sets;
};

NBLA_INLINE Vec from_partners(Vec values, Ints partners) {
  return select(is_nonzero(partners + 1), permute(values, partners), 0);
}

// Weights are packed as (sets, turns, taps, lanes).
void pack(const Mapping& m, const float* weights, float* packed) {
  const Lanes layout(m);
  parallel_for(layout.sets, 8 * layout.turns * m.taps * lanes, [&](int64_t begin, int64_t end) {
    for (int64_t set = begin; set < end; ++set) {
      const float* from = weights + layout.first_weight(set);
      float* to = packed + set * layout.turns * m.taps * lanes;
      if (layout.turns == 1) {
        pack_panels(from, {1, m.taps}, m.taps, layout.groups_in(set), lanes, to);
        continue;
      }
      __builtin_memset(to, 0, 4 * layout.turns * m.taps * lanes);
      for (int64_t turn = 0; turn < layout.turns; ++turn, to += m.taps * lanes) {
        layout.for_each_pair(layout.groups_in(set), turn, [&](int64_t lane, int64_t, int64_t weight) {
          for (int64_t tap = 0; tap < m.taps; ++tap) to[tap * lanes + lane] = from[weight + tap];
        });
      }
    }
  });
}

// Fetches the first of the remaining bands during the work on another, if the task has whole pixels.
Prefetcher prefetcher_for(const Lanes& layout, Range sets, const Bands& bands, Range remaining,
                          const float* source, const float* target) {
  Prefetcher prefetcher;
  if (remaining.size() > 0 && sets.size() == layout.sets && layout.m.exceeds_cache()) {
    Band::prefetch(bands, remaining.begin, source, target, prefetcher);
    prefetcher.pace(bands.height * bands.width * layout.sets * layout.turns * layout.m.taps, 1);
  }
  return prefetcher;
}

// The weights of one set, as one phase reads them.
struct SetWeights {
  const float* data;
  const int64_t* tap_offsets;
  int64_t taps, turns, turn_floats;
  const Ints* partners;
};

// `known_step` is the band's source step, or 0 to look it up.
template <bool shuffles, int known_step>
void convolve_band(const Band& band, const SetWeights weights, float* target, const Epilogue& epilogue,
                   int64_t channels, Prefetcher& prefetcher) {
  const Finisher finisher(epilogue, 0, channels);
  const bool prefetches = !prefetcher.empty();
  const int64_t step = known_step ? known_step : band.source_step(), target_step = band.target_step();
  const int64_t* tap_offsets = band.tap_offsets();
  for (int64_t row = 0; row < band.rows; ++row) {
    const float* sources = band.source_row(row);
    int64_t offset = band.target_row(row);
    for (int64_t left = band.columns; left > 0; left -= pixels_at_once, sources += pixels_at_once * step) {
      if (prefetches) prefetcher.advance(pixels_at_once * weights.turns * weights.taps);
      Vec totals[pixels_at_once] = {};
      for (int64_t turn = 0; turn < (shuffles ? weights.turns : 1); ++turn) {
        Vec sums[pixels_at_once] = {};
        for (int64_t tap = 0; tap < weights.taps; ++tap) {
          const Vec weight = Vec::load(weights.data + turn * weights.turn_floats + weights.tap_offsets[tap]);
          const float* from = sources + tap_offsets[tap];
#pragma GCC unroll 8
          for (int i = 0; i < pixels_at_once; ++i) sums[i] = fma(Vec::load(from + i * step), weight, sums[i]);
        }
#pragma GCC unroll 8
        for (int i = 0; i < pixels_at_once; ++i) {
          totals[i] = shuffles ? totals[i] + from_partners(sums[i], weights.partners[turn]) : sums[i];
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < pixels_at_once; ++i, offset += target_step) {
        if (i < left) finisher.store(totals[i], target, offset);
      }
    }
  }
}

Cost cost(const Mapping& m) {
  constexpr int64_t longest_stride = 8;
  for (const WindowAxis& axis : m.conv.axes) {
    if (axis.stride > longest_stride) return unsuitable;
  }
  if (m.conv.groups == 1 || greater(m.inputs, m.outputs) > lanes) return unsuitable;
  const Lanes layout(m);
  const double pixels = static_cast<double>(m.conv.batch) * volume(m.conv, &WindowAxis::out);
  return pixels * layout.sets * (layout.turns * (0.62 * m.taps + 1) + 3);
}

// Tasks are rectangles of bands and sets.
Outputs rectangles(const Lanes& layout, int64_t count, int64_t rows, int64_t pixels_in_row) {
  return {.count = count,
          .rows = rows,
          .columns = layout.sets * lanes,
          .depth = 2 * pixels_in_row * layout.turns * layout.m.taps,
          .column_unit = lanes,
          .most_columns = layout.sets * lanes,
          .extra_rows = 0};
}

void run(const Mapping& m, const float* source, ConvWeights weights, float* target, const Epilogue& epilogue,
         float* workspace) {
  if (!weights.packed) pack(m, weights.data, workspace);
  const float* packed = weights.packed ? weights.data : workspace;
  if (suits_depthwise_rows(m)) return convolve_depthwise_rows(m, source, packed, target, epilogue);
  const Lanes layout(m);
  const Bands bands(m);
  Ints partners[lanes];
  if (layout.turns > 1) layout.list_partners(true, partners);

  for_each_rectangle(rectangles(layout, 1, bands.count, bands.height * bands.width), [&](int64_t,
                                                                                         Range indices,
                                                                                         Range columns) {
    const Range sets{columns.begin / lanes, columns.end / lanes};
    const int64_t first = sets.begin * layout.groups * m.outputs;
    const int64_t channels = lesser(m.target_channels, sets.end * layout.groups * m.outputs) - first;
    const Scratch taps(8 * m.taps);
    const int64_t phases = m.phase_count();
    Prefetcher prefetcher;
    for (int64_t job = indices.begin * phases; job < indices.end * phases; ++job) {
      if (job % phases == 0)
        prefetcher = prefetcher_for(layout, sets, bands, {job / phases + 1, indices.end}, source, target);
      const Phase phase = m.phase(job % phases);
      const Band band(bands, phase, job / phases);
      if (band.rows <= 0 || band.columns <= 0) continue;
      list_window_taps(m.conv, phase, lanes, taps.as<int64_t>());
      const auto convolve = layout.turns > 1              ? convolve_band<true, 0>
                            : band.source_step() == lanes ? convolve_band<false, lanes>
                                                          : convolve_band<false, 0>;
      for (int64_t set = sets.begin; set < sets.end; ++set) {
        const int64_t group = set * layout.groups, channel = group * m.outputs;
        band.copy(source + group * m.inputs, layout.groups_in(set) * m.inputs);
        convolve(band,
                 {packed + set * layout.turns * m.taps * lanes, taps.as<int64_t>(), phase.taps(),
                  layout.turns, m.taps * lanes, partners},
                 target + channel, moved(epilogue, channel, channel), layout.groups_in(set) * m.outputs,
                 prefetcher);
      }
      for (int64_t row = 0; epilogue.activation && row < band.rows; ++row) {
        activate(epilogue, target + band.target_row(row) + first, band.columns, channels, band.target_step());
      }
    }
  });
}

// totals[tap] += the sum over the band of that tap's source times dy.
template <bool shuffles>
void correlate_band(const Band& band, int64_t taps, const float* dy, int64_t channels, Ints partners,
                    Vec* totals, Prefetcher& prefetcher) {
  const int64_t step = band.source_step(), target_step = band.target_step();
  for (int64_t first = 0; first < taps; first += taps_at_once) {
    Vec sums[taps_at_once] = {};
    int64_t offsets[taps_at_once];
    for (int i = 0; i < taps_at_once; ++i) offsets[i] = band.tap_offsets()[lesser(first + i, taps - 1)];
    for (int64_t row = 0; row < band.rows; ++row) {
      if (!prefetcher.empty()) prefetcher.advance(band.columns * lesser(taps_at_once, taps - first));
      const float *sources = band.source_row(row), *gradients = dy + band.target_row(row);
      for (int64_t left = band.columns; left > 0; --left, sources += step, gradients += target_step) {
        Vec gradient = Vec::load(gradients, channels);
        if (shuffles) gradient = permute(gradient, partners);
#pragma GCC unroll 9
        for (int i = 0; i < taps_at_once; ++i)
          sums[i] = fma(Vec::load(sources + offsets[i]), gradient, sums[i]);
      }
    }
#pragma GCC unroll 9
    for (int i = 0; i < taps_at_once; ++i) {
      if (first + i < taps) totals[first + i] += sums[i];
    }
  }
}

int64_t gradient_parts(const Mapping& m) {
  return lesser(Bands(m).count, PartialWeights::parts_for(m, m.conv.batch * m.target_pixels));
}

void run_gradient(const Mapping& m, const float* x, const float* dy, float* dw, float* workspace) {
  const PartialWeights partials(m, gradient_parts(m), dw, workspace);
  const Lanes layout(m);
  const Bands bands(m);
  const Phase phase = m.phase(0);
  Ints partners[lanes];
  layout.list_partners(false, partners);
  const auto correlate = layout.turns > 1 ? correlate_band<true> : correlate_band<false>;

  const int64_t pixels = m.conv.batch * m.target_pixels / partials.count();
  for_each_rectangle(
      rectangles(layout, partials.count(), 1, pixels), [&](int64_t part, Range, Range columns) {
        const Range sets{columns.begin / lanes, columns.end / lanes},
            indices = piece(bands.count, partials.count(), part);
        const int64_t bytes = sizeof(Vec) * sets.size() * layout.turns * m.taps;
        const Scratch scratch(bytes);
        __builtin_memset(scratch.as<char>(), 0, bytes);
        for (int64_t index = indices.begin; index < indices.end; ++index) {
          const Band band(bands, phase, index);
          Prefetcher prefetcher = prefetcher_for(layout, sets, bands, {index + 1, indices.end}, x, dy);
          Vec* totals = scratch.as<Vec>();
          for (int64_t set = sets.begin; set < sets.end; ++set) {
            const int64_t group = set * layout.groups;
            band.copy(x + group * m.inputs, layout.groups_in(set) * m.inputs);
            for (int64_t turn = 0; turn < layout.turns; ++turn, totals += m.taps) {
              correlate(band, m.taps, dy + group * m.outputs, layout.groups_in(set) * m.outputs,
                        partners[turn], totals, prefetcher);
            }
          }
        }
        const Vec* totals = scratch.as<Vec>();
        for (int64_t set = sets.begin; set < sets.end; ++set) {
          float* to = partials.of(part, 0) + layout.first_weight(set);
          for (int64_t turn = 0; turn < layout.turns; ++turn, totals += m.taps) {
            layout.for_each_pair(layout.groups_in(set), turn, [&](int64_t lane, int64_t, int64_t weight) {
              for (int64_t tap = 0; tap < m.taps; ++tap) to[weight + tap] = totals[tap].raw[lane];
            });
          }
        }
      });
  partials.add_up();
}

int64_t weight_floats(const Mapping& m) { return Lanes(m).weight_floats(); }

}  // namespace

constinit const ConvAlgorithm depthwise{.name = "conv_depthwise",
                                        .cost = cost,
                                        .workspace_floats = weight_floats,
                                        .packed_floats = weight_floats,
                                        .pack = pack,
                                        .run = run};

constinit const WeightGradientAlgorithm depthwise_gradient{
    .name = "conv_weight_depthwise", .cost = cost, .parts = gradient_parts, .run = run_gradient};

}  // namespace nbla::kernels::NBLA_ISA
