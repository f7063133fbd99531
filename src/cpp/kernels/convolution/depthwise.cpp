// Depthwise convolution, and any other whose groups are so small that several share a vector.
//
// Each lane convolves its own source channel. A group with several channels takes several turns: in turn r,
// input i weighs for output (r - i) mod turns, and the lanes are then shuffled to where those outputs lie. So
// no lane ever multiplies another group's values. Where the sources leave lanes free, those hold further
// copies of them, and one round of multiplications does a turn for each copy.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/bands.hpp"
#include "kernels/convolution/depthwise_rows.hpp"
#include "kernels/convolution/partial_weights.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int taps_at_once = 9;

// The groups of one vector, and which lanes their channels take.
struct Set {
  Set(const Mapping& m, int64_t first_group, int64_t groups)
      : m(m),
        first_group(first_group),
        groups(groups),
        turns(greater(m.inputs, m.outputs)),
        copies(lesser(turns, lanes / sources())),
        rounds(ceil_div(turns, copies)) {}

  int64_t sources() const { return groups * m.inputs; }
  int64_t targets() const { return groups * m.outputs; }
  int64_t first_weight() const { return first_group * m.inputs * m.outputs * m.taps; }

  // Calls visit(source lane, target lane, offset in the user's weights of the set) for each pair of a turn.
  template <class Visit>
  void for_each_pair(int64_t turn, Visit visit) const {
    const int64_t first_lane = turn % copies * sources();
    for (int64_t input = 0; input < m.inputs; ++input) {
      const int64_t output = turn - input + (input > turn ? turns : 0);
      for (int64_t group = 0; output < m.outputs && group < groups; ++group) {
        visit(first_lane + group * m.inputs + input, group * m.outputs + output,
              group * m.inputs * m.outputs * m.taps + input * m.input_stride + output * m.output_stride);
      }
    }
  }

  const Mapping& m;
  int64_t first_group, groups, turns, copies, rounds;
};

// All sets but the last are full.
struct Sets {
  explicit Sets(const Mapping& m)
      : m(m), groups(lanes / greater(m.inputs, m.outputs)), count(ceil_div(m.conv.groups, groups)) {}

  Set operator[](int64_t index) const {
    return {m, index * groups, lesser(groups, m.conv.groups - index * groups)};
  }
  int64_t most_rounds() const { return (*this)[0].rounds; }
  int64_t all_rounds() const { return (count - 1) * most_rounds() + (*this)[count - 1].rounds; }
  int64_t set_floats() const { return most_rounds() * m.taps * lanes; }

  const Mapping& m;
  int64_t groups, count;
};

// Where the lanes of a set take their values from; -1 is nowhere.
struct Shuffles {
  explicit Shuffles(const Set& set) {
    if (set.turns == 1) return;
    for (int lane = 0; lane < lanes; ++lane) copying[lane] = static_cast<int32_t>(lane % set.sources());
    for (int64_t turn = 0; turn < set.turns; ++turn) to_targets[turn] = to_sources[turn] = Ints{} - 1;
    for (int64_t turn = 0; turn < set.turns; ++turn) {
      set.for_each_pair(turn, [&](int64_t source, int64_t target, int64_t) {
        to_targets[turn][target] = static_cast<int32_t>(source);
        to_sources[turn / set.copies][source] = static_cast<int32_t>(target);
      });
    }
  }

  Ints copying = {};
  Ints to_targets[lanes] = {};  // in each turn
  Ints to_sources[lanes] = {};  // in each round
};

struct AllShuffles {
  explicit AllShuffles(const Sets& sets) : full(sets[0]), last(sets[sets.count - 1]), count(sets.count) {}

  const Shuffles& operator[](int64_t index) const { return index + 1 < count ? full : last; }

  Shuffles full, last;
  int64_t count;
};

NBLA_INLINE Vec from_partners(Vec values, Ints partners) {
  return select(is_nonzero(partners + 1), permute(values, partners), 0);
}

void copy_sources(const Band& band, const Set& set, const Shuffles& shuffles, const float* source) {
  band.copy(source + set.first_group * set.m.inputs, set.sources());
  if (set.copies > 1) band.shuffle(shuffles.copying);
}

// Weights are packed as (sets, rounds, taps, lanes).
void pack(const Mapping& m, const float* weights, float* packed) {
  const Sets sets(m);
  parallel_for(sets.count, 8 * sets.set_floats(), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Set set = sets[index];
      const float* from = weights + set.first_weight();
      float* to = packed + index * sets.set_floats();
      if (set.turns == 1) {
        pack_panels(from, {1, m.taps}, m.taps, set.groups, lanes, to);
        continue;
      }
      __builtin_memset(to, 0, 4 * sets.set_floats());
      for (int64_t turn = 0; turn < set.turns; ++turn) {
        float* round = to + turn / set.copies * m.taps * lanes;
        set.for_each_pair(turn, [&](int64_t lane, int64_t, int64_t weight) {
          for (int64_t tap = 0; tap < m.taps; ++tap) round[tap * lanes + lane] = from[weight + tap];
        });
      }
    }
  });
}

// Fetches the first of the remaining bands during the work on another, if the task has whole pixels.
Prefetcher prefetcher_for(const Sets& sets, Range chosen, const Bands& bands, Range remaining,
                          const float* source, const float* target) {
  Prefetcher prefetcher;
  if (remaining.size() > 0 && chosen.size() == sets.count && sets.m.exceeds_cache()) {
    Band::prefetch(bands, remaining.begin, source, target, prefetcher);
    prefetcher.pace(bands.height * bands.width * sets.all_rounds() * sets.m.taps, 1);
  }
  return prefetcher;
}

// The weights of one set, as one phase reads them.
struct SetWeights {
  const float* data;
  const int64_t* tap_offsets;
  int64_t taps, turns, copies, round_floats;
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
      Vec totals[pixels_at_once] = {};
      const float* round = weights.data;
      for (int64_t turn = 0; turn < (shuffles ? weights.turns : 1); round += weights.round_floats) {
        if (prefetches) prefetcher.advance(pixels_at_once * weights.taps);
        Vec sums[pixels_at_once] = {};
        for (int64_t tap = 0; tap < weights.taps; ++tap) {
          const Vec weight = Vec::load(round + weights.tap_offsets[tap]);
          const float* from = sources + tap_offsets[tap];
#pragma GCC unroll 8
          for (int i = 0; i < pixels_at_once; ++i) sums[i] = fma(Vec::load(from + i * step), weight, sums[i]);
        }
        for (const int64_t end = shuffles ? lesser(weights.turns, turn + weights.copies) : 1; turn < end;
             ++turn) {
#pragma GCC unroll 8
          for (int i = 0; i < pixels_at_once; ++i) {
            totals[i] = shuffles ? totals[i] + from_partners(sums[i], weights.partners[turn]) : sums[i];
          }
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < pixels_at_once; ++i, offset += target_step) {
        if (i < left) finisher.store(totals[i], target, offset);
      }
    }
  }
}

auto band_loop(bool shuffles, int64_t source_step) {
  if (source_step == lanes) return shuffles ? convolve_band<true, lanes> : convolve_band<false, lanes>;
  return shuffles ? convolve_band<true, 0> : convolve_band<false, 0>;
}

Cost depthwise_cost(const Mapping& m) {
  constexpr int64_t longest_stride = 8;
  for (const WindowAxis& axis : m.conv.axes) {
    if (axis.stride > longest_stride) return unsuitable;
  }
  const int64_t turns = greater(m.inputs, m.outputs);
  if (turns > lanes) return unsuitable;
  const Sets sets(m);
  const double pixels = static_cast<double>(m.conv.batch) * volume(m.conv, &WindowAxis::out);
  return pixels * (sets.all_rounds() * 0.62 * m.taps + sets.count * (turns + 3));
}

// Tasks are rectangles of bands and sets.
Outputs rectangles(const Sets& sets, int64_t count, int64_t rows, int64_t pixels_in_row) {
  return {.count = count,
          .rows = rows,
          .columns = sets.count * lanes,
          .depth = 2 * pixels_in_row * sets.most_rounds() * sets.m.taps,
          .column_unit = lanes,
          .most_columns = sets.count * lanes,
          .extra_rows = 0};
}

void run_depthwise(const Mapping& m, const float* source, ConvWeights weights, float* target,
                   const Epilogue& epilogue, float* workspace) {
  if (!weights.packed) pack(m, weights.data, workspace);
  const float* packed = weights.packed ? weights.data : workspace;
  if (suits_depthwise_rows(m)) return convolve_depthwise_rows(m, source, packed, target, epilogue);
  const Sets sets(m);
  const Bands bands(m);
  const AllShuffles shuffles(sets);

  for_each_rectangle(rectangles(sets, 1, bands.count, bands.height * bands.width), [&](int64_t, Range indices,
                                                                                       Range columns) {
    const Range chosen{columns.begin / lanes, columns.end / lanes};
    const int64_t first = chosen.begin * sets.groups * m.outputs;
    const int64_t channels = lesser(m.target_channels, chosen.end * sets.groups * m.outputs) - first;
    const Scratch taps(8 * m.taps);
    const int64_t phases = m.phase_count();
    Prefetcher prefetcher;
    for (int64_t job = indices.begin * phases; job < indices.end * phases; ++job) {
      if (job % phases == 0)
        prefetcher = prefetcher_for(sets, chosen, bands, {job / phases + 1, indices.end}, source, target);
      const Phase phase = m.phase(job % phases);
      const Band band(bands, phase, job / phases);
      if (band.rows <= 0 || band.columns <= 0) continue;
      list_window_taps(m.conv, phase, lanes, taps.as<int64_t>());
      const auto convolve = band_loop(sets[0].turns > 1, band.source_step());
      for (int64_t index = chosen.begin; index < chosen.end; ++index) {
        const Set set = sets[index];
        const int64_t channel = set.first_group * m.outputs;
        copy_sources(band, set, shuffles[index], source);
        convolve(band,
                 {packed + index * sets.set_floats(), taps.as<int64_t>(), phase.taps(), set.turns, set.copies,
                  m.taps * lanes, shuffles[index].to_targets},
                 target + channel, moved(epilogue, channel, channel), set.targets(), prefetcher);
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

int64_t depthwise_gradient_parts(const Mapping& m) {
  return lesser(Bands(m).count, PartialWeights::parts_for(m, m.conv.batch * m.target_pixels));
}

void run_gradient(const Mapping& m, const float* x, const float* dy, float* dw, float* workspace) {
  const PartialWeights partials(m, depthwise_gradient_parts(m), dw, workspace);
  const Sets sets(m);
  const Bands bands(m);
  const Phase phase = m.phase(0);
  const AllShuffles shuffles(sets);
  const auto correlate = sets[0].turns > 1 ? correlate_band<true> : correlate_band<false>;

  const int64_t pixels = m.conv.batch * m.target_pixels / partials.count();
  for_each_rectangle(rectangles(sets, partials.count(), 1, pixels), [&](int64_t part, Range, Range columns) {
    const Range chosen{columns.begin / lanes, columns.end / lanes};
    const Range indices = piece(bands.count, partials.count(), part);
    const int64_t bytes = 4 * chosen.size() * sets.set_floats();
    const Scratch scratch(bytes);
    __builtin_memset(scratch.as<char>(), 0, bytes);
    const auto totals = [&](int64_t index, int64_t round) {
      return scratch.as<Vec>() + ((index - chosen.begin) * sets.most_rounds() + round) * m.taps;
    };
    for (int64_t number = indices.begin; number < indices.end; ++number) {
      const Band band(bands, phase, number);
      Prefetcher prefetcher = prefetcher_for(sets, chosen, bands, {number + 1, indices.end}, x, dy);
      for (int64_t index = chosen.begin; index < chosen.end; ++index) {
        const Set set = sets[index];
        copy_sources(band, set, shuffles[index], x);
        for (int64_t round = 0; round < set.rounds; ++round) {
          correlate(band, m.taps, dy + set.first_group * m.outputs, set.targets(),
                    shuffles[index].to_sources[round], totals(index, round), prefetcher);
        }
      }
    }
    for (int64_t index = chosen.begin; index < chosen.end; ++index) {
      const Set set = sets[index];
      float* to = partials.of(part, 0) + set.first_weight();
      for (int64_t turn = 0; turn < set.turns; ++turn) {
        const Vec* sums = totals(index, turn / set.copies);
        set.for_each_pair(turn, [&](int64_t lane, int64_t, int64_t weight) {
          for (int64_t tap = 0; tap < m.taps; ++tap) to[weight + tap] = sums[tap].raw[lane];
        });
      }
    }
  });
  partials.add_up();
}

int64_t weight_floats(const Mapping& m) {
  const Sets sets(m);
  return sets.count * sets.set_floats();
}

}  // namespace

constinit const ConvAlgorithm depthwise{.name = "conv_depthwise",
                                        .cost = depthwise_cost,
                                        .workspace_floats = weight_floats,
                                        .packed_floats = weight_floats,
                                        .pack = pack,
                                        .run = run_depthwise};

constinit const WeightGradientAlgorithm depthwise_gradient{.name = "conv_weight_depthwise",
                                                           .cost = depthwise_cost,
                                                           .parts = depthwise_gradient_parts,
                                                           .run = run_gradient};

}  // namespace nbla::kernels::NBLA_ISA
