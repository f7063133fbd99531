// Winograd convolution, forward and for the data gradient, over cache-sized blocks of tiles.
//
// Transformed weights are several times the size of the originals, and making them is faster than fetching
// them from memory. So they are never stored between calls. If many tiles use them, they are made once and
// shared through the workspace, a slab of output channels at a time. Otherwise each task makes its own, a
// block at a time, in its cache.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/winograd_windows.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The workspace is bounded, but each slab transforms the image again, so it must not be narrow.
constexpr int64_t most_shared_floats = 5 << 18, least_slab = 128;

WeightBlocks stored_blocks(const Mapping& m) { return cache_sized_blocks(m, panel_width(m.outputs)); }

// What the phases share, so that they cut their work alike.
struct Extent {
  Extent(const Mapping& m, const TileKind& kind) {
    for (int64_t phase = 0; phase < m.phase_count(); ++phase) {
      const Tiling tiling(m, kind, phase);
      pieces = greater(pieces, tiling.pieces);
      tiles = greater(tiles, tiling.count);
    }
  }

  int64_t pieces = 0, tiles = 0;  // the most in any phase
};

// The phases of a strided data gradient have different windows: 2x2, 2x1, 1x2 and 1x1 for a 3x3 one at
// stride 2. Those in which tiles would not save a third of the products are summed directly.
PhaseSet tiled_phases(const Mapping& m, const TileKind& kind) {
  PhaseSet tiled;
  for (int64_t phase = 0; phase < m.phase_count(); ++phase) {
    const int64_t products = Tiling(m, kind, phase).pieces * kind.points;
    const int64_t direct_products = m.phase(phase).taps() * kind.height * kind.width;
    if (m.phase_count() == 1 || 3 * products <= 2 * direct_products) tiled.add(phase);
  }
  return tiled;
}

// The share of a direct sum's products that falls to the phases outside `tiled`.
double direct_share(const Mapping& m, PhaseSet tiled) {
  double rest = 0, all = 0;
  for (int64_t index = 0; index < m.phase_count(); ++index) {
    const Phase phase = m.phase(index);
    const double products = static_cast<double>(phase.pixels()) * phase.taps();
    all += products;
    if (!tiled.has(index)) rest += products;
  }
  return rest / all;
}

// One phase.
class Winograd {
 public:
  Winograd(const Mapping& m, const TileKind& kind, const Extent& extent, int64_t phase)
      : m_(m), kind_(kind), tiling_(m, kind, phase), stored_(stored_blocks(m)), blocks_{m, 0, stored_.width} {
    const int64_t per_input = kind.points * extent.pieces, width = blocks_.width;
    const int64_t per_output = m.conv.groups * m.inputs * per_input, outputs = round_up(m.outputs, width);
    const int64_t widest_slab = most_shared_floats / per_output / width * width;
    shared_ = widest_slab >= lesser(outputs, least_slab) &&
              extent.tiles > (per_output * outputs <= 3 * l2_floats() ? 2 : 4) * row_unit;
    slab_ = shared_ ? even_block(m.outputs, widest_slab, width) : outputs;

    const int64_t block_rows = (shared_ ? 256 : 32) * 36;  // over all points
    blocks_.depth = lesser(m.inputs, even_block(m.inputs, greater(lanes, block_rows / per_input), lanes));
    most_outputs_ = !shared_ ? 64 : one_block() ? slab_ : lesser(slab_, 256);

    // The rows and sums of a block of tiles fill the cache, or share it with weights that can stay there.
    const int64_t room = l2_floats() * (per_output * outputs <= l2_floats() ? 5 : 8) / 8;
    const int64_t tile_floats =
        per_input * blocks_.depth + kind.points * sum_columns(lesser(most_outputs_, m.outputs));
    most_tiles_ = bounded(room / tile_floats / 6, 4, shared_ ? 8 : 16) * 6;
  }

  Cost cost() const {
    const double tiles = tiling_.count, depth = m_.inputs * tiling_.pieces;
    const double input_vectors = tiling_.pieces * ceil_div(m_.inputs, lanes),
                 output_vectors = ceil_div(m_.outputs, lanes);
    const double products = (tiles + 1) * kind_.points * output_vectors * (0.55 * depth + 2 * block_count());
    const double transforms =
        tiles * (input_vectors * ceil_div(m_.outputs, most_outputs_) + output_vectors + tiling_.pieces);
    const double weights = depth * output_vectors * (shared_ ? 2 : ceil_div(tiling_.count, most_tiles_));
    const double for_pieces = tiling_.has_wide_window() ? 1.15 : 1;  // their weights crowd the cache
    return for_pieces * m_.conv.groups *
           (products + (transforms + 0.85 * weights) * tiling_.transform_cost());
  }

  int64_t workspace_floats() const { return shared_ ? shared_offset(m_.conv.groups, 0, 0) : 0; }

  // Says whether some outputs were summed directly.
  bool run(const float* source, ConvWeights weights, float* target, const Epilogue& epilogue,
           float* workspace) const {
    bool summed = false;
    for (int64_t first = 0; first < m_.outputs; first += slab_) {
      const Range slab{first, lesser(m_.outputs, first + slab_)};
      if (shared_) share_weights(weights, slab, workspace);
      const Outputs rectangles{.count = m_.conv.groups,
                               .rows = tiling_.count,
                               .columns = slab.size(),
                               .depth = m_.inputs * tiling_.pieces * kind_.points,
                               .column_unit = blocks_.width,
                               .most_columns = round_up(most_outputs_, blocks_.width),
                               .extra_rows = 4};
      for_each_rectangle(rectangles, [&](int64_t group, Range tiles, Range columns) {
        const Range outputs{first + columns.begin, first + columns.end};
        const int64_t channel = group * m_.outputs + outputs.begin;
        const Task task{{source + group * m_.inputs, weights, target + channel,
                         moved(epilogue, channel, channel), group, outputs},
                        workspace};
        if (run_task(task, tiles)) __atomic_store_n(&summed, true, __ATOMIC_RELAXED);
      });
    }
    return summed;
  }

 private:
  struct Task : ChannelTask {
    float* shared_weights;
  };

  bool one_block() const { return blocks_.depth == m_.inputs; }
  int64_t block_count() const { return ceil_div(m_.inputs, blocks_.depth); }
  int64_t panel_count() const { return slab_ / blocks_.width; }

  // With a single block of inputs, each panel's sums are finished before the next panel starts.
  int64_t sum_columns(int64_t outputs) const { return one_block() ? blocks_.width : outputs; }

  PointMatrices weight_shape() const {
    return PointMatrices::shaped(kind_.points, tiling_.pieces * blocks_.depth, blocks_.width);
  }
  int64_t shared_offset(int64_t group, int64_t block, int64_t panel) const {
    return ((group * block_count() + block) * panel_count() + panel) * weight_shape().floats;
  }

  // Some inputs of one panel of a block. The whole panel starts at `to`.
  void transform_weights(ConvWeights weights, int64_t group, Range inputs, int64_t output, float* to) const {
    const Range block = blocks_.block_of(inputs.begin);
    const Scratch buffer(weights.packed ? 0 : 4 * blocks_.buffer_floats(1)),
        offsets(8 * tiling_.pieces * kind_.taps);
    const Range outputs{output, lesser(m_.outputs, output + blocks_.width)};
    const int64_t width = blocks_.width;
    PointMatrices points = weight_shape();
    for (int64_t first = inputs.begin; first < inputs.end;) {  // They may lie in several stored blocks.
      const Range stored = weights.packed ? stored_.block_of(first) : inputs;
      const float* panel = stored_.fetch(weights, group, stored, outputs, buffer.as<float>()).data;
      const int64_t count = lesser(inputs.end, stored.end) - first;
      tiling_.list_taps(stored.size() * width, offsets.as<int64_t>());
      for (int64_t piece = 0; piece < tiling_.pieces; ++piece) {
        points.data = to + (piece * block.size() + first - block.begin) * width;
        kind_.weights(panel + (first - stored.begin) * width, offsets.as<int64_t>() + piece * kind_.taps,
                      count * width, points);
      }
      first += count;
    }
  }

  void share_weights(ConvWeights weights, Range slab, float* workspace) const {
    const int64_t panels = panel_count(), blocks = block_count(), floats = shared_offset(0, 0, 1);
    // There may be fewer panels than threads, so each is cut by inputs.
    const int64_t count = m_.conv.groups * blocks * panels;
    const int64_t parts = lesser(ceil_div(thread_count(), count), ceil_div(blocks_.depth, lanes));
    parallel_for(count * parts, 2 * floats / parts, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t i = item / parts, output = slab.begin + i % panels * blocks_.width;
        const Range block = blocks_.inputs_from(i / panels % blocks * blocks_.depth);
        const Range part = piece(block.size(), parts, item % parts, lanes);
        const Range inputs{block.begin + part.begin, block.begin + part.end};
        if (output < slab.end && inputs.size() > 0)
          transform_weights(weights, i / panels / blocks, inputs, output, workspace + i * floats);
      }
    });
  }

  // A task's memory.
  struct Buffers {
    PointMatrices rows, sums, weights;
  };

  struct TileBlock {
    TilePixels sources, targets, next_sources;
  };

  bool run_task(const Task& task, Range all_tiles) const {
    const int64_t step =
        even_block(all_tiles.size(), most_tiles_, all_tiles.size() > 4 * most_tiles_ ? 6 : 1);
    Buffers buffers{PointMatrices::shaped(kind_.points, step, tiling_.pieces * blocks_.depth),
                    PointMatrices::shaped(kind_.points, step, blocks_.width), weight_shape()};
    const int64_t sum_floats =
        ceil_div(sum_columns(task.outputs.size()), blocks_.width) * buffers.sums.floats;
    const Scratch scratch(4 * (buffers.rows.floats + sum_floats + (shared_ ? 0 : buffers.weights.floats)));
    buffers.rows.data = scratch.as<float>();
    buffers.sums.data = buffers.rows.end();
    buffers.weights.data = buffers.sums.data + sum_floats;

    const Scratch peaks(sizeof(Peak) * step);
    WindowGuard guard(tiling_, stored_, task);

    // Two tables of sources take turns, so that the next tiles can be prefetched.
    const int64_t entries = tiling_.table_entries(step);
    const Scratch tables(8 * 3 * entries);
    const auto table = [&](int64_t index) { return tables.as<int64_t>() + index * entries; };
    const auto tiles_from = [&](int64_t first) { return Range{first, lesser(all_tiles.end, first + step)}; };
    Range tiles = tiles_from(all_tiles.begin);
    TileBlock block{{}, {}, tiling_.locate_sources(tiles, table(0))};
    for (int64_t turn = 1; tiles.size() > 0; tiles = tiles_from(tiles.end), turn ^= 1) {
      block = {block.next_sources, tiling_.locate_targets(tiles, table(2)),
               tiling_.locate_sources(tiles_from(tiles.end), table(turn))};
      for (int64_t i = 0; i < tiles.size(); ++i) peaks.as<Peak>()[i] = {};
      for (Range inputs = blocks_.inputs_from(0); inputs.size() > 0;
           inputs = blocks_.inputs_from(inputs.end)) {
        tiling_.transform_sources(task.source + inputs.begin, block.sources, inputs.size(), buffers.rows,
                                  peaks.as<Peak>());
        if (inputs.end == m_.inputs) guard.take_outputs(block.sources, peaks.as<Peak>(), table(2));
        for (int64_t column = 0; column < task.outputs.size(); column += blocks_.width) {
          run_panel(task, block, inputs, column, buffers);
        }
      }
    }
    return guard.finish();
  }

  // Adds a block of inputs to the sums of the panel that starts at the task's `column`. The last one finishes
  // them.
  void run_panel(const Task& task, const TileBlock& block, Range inputs, int64_t column,
                 Buffers buffers) const {
    const Range outputs = task.panel_from(column, blocks_.width);
    const bool last_inputs = inputs.end == m_.inputs, last_panel = outputs.end == task.outputs.end;
    const Range next_inputs = blocks_.inputs_from(last_inputs ? 0 : inputs.end);
    auto& [rows, sums, weights] = buffers;

    Prefetcher prefetcher;
    if (shared_) {
      const int64_t panel = outputs.begin % slab_ / blocks_.width;
      weights.data = task.shared_weights + shared_offset(task.group, inputs.begin / blocks_.depth, panel);
    } else {
      transform_weights(task.weights, task.group, inputs, outputs.begin, weights.data);
      const Range next_outputs = task.panel_from(last_panel ? 0 : column + blocks_.width, blocks_.width);
      const Range next = last_panel ? next_inputs : inputs;
      prefetcher.add(stored_.locate(task.weights, task.group, next, next_outputs));
      const Range beyond{stored_.block_of(next.begin).end, next.end};
      if (task.weights.packed) prefetcher.add(stored_.locate(task.weights, task.group, beyond, next_outputs));
    }
    if (last_inputs && m_.exceeds_cache()) {
      prefetcher.add(region_of(block.targets, task.target + column, outputs.size(), m_.target_channels));
      const float* addend = task.epilogue.addend;
      if (shared_ && addend && addend != task.target)
        prefetcher.add(region_of(block.targets, addend + column, outputs.size(), m_.target_channels));
    }
    if (last_panel && m_.exceeds_cache()) {
      const TilePixels next = last_inputs ? block.next_sources : block.sources;
      prefetcher.add(
          region_of(next, task.source + next_inputs.begin, next_inputs.size(), m_.source_channels));
    }

    if (!one_block()) {
      sums.data += column / blocks_.width * sums.floats;
    } else if (last_panel && rows.row == sums.row) {
      sums.data = rows.data;  // the rows are not needed again, and their place is in the nearest cache
    }
    multiply_points(rows, weights, sums, block.sources.tiles, outputs.size(), inputs, prefetcher);
    if (!last_inputs) return;
    kind_.outputs(sums, block.targets, outputs.size(), task.target + column,
                  moved(task.epilogue, column, column));
  }

  void multiply_points(PointMatrices rows, PointMatrices weights, PointMatrices sums, int64_t tiles,
                       int64_t columns, Range inputs, Prefetcher& prefetcher) const {
    const int64_t depth = tiling_.pieces * inputs.size(), width = blocks_.width;
    prefetcher.pace(kind_.points * product_work(tiles, columns, depth));
    for (int64_t p = 0; p < kind_.points; ++p) {
      multiply({.rows = tiles,
                .columns = columns,
                .depth = depth,
                .a = rows.of(p),
                .a_row = rows.row,
                .b = {weights.of(p), width, width, 0},
                .c = sums.of(p),
                .c_row = sums.row,
                .prefetcher = &prefetcher},
               {.addend = inputs.begin ? sums.of(p) : nullptr});
    }
  }

  const Mapping& m_;
  const TileKind& kind_;
  Tiling tiling_;
  WeightBlocks stored_, blocks_;  // as weights are packed, and as they are multiplied
  bool shared_;
  int64_t slab_;                       // output channels
  int64_t most_outputs_, most_tiles_;  // that a task works on at once
};

template <const TileKind& kind>
struct Entries {
  template <class Visit>
  static void for_each_phase(const Mapping& m, PhaseSet tiled, Visit visit) {
    const Extent extent(m, kind);
    for (int64_t phase = 0; phase < m.phase_count(); ++phase) {
      if (tiled.has(phase)) visit(Winograd(m, kind, extent, phase));
    }
  }

  static Cost cost(const Mapping& m) {
    if (!Tiling::suits(m, kind)) return unsuitable;
    const PhaseSet tiled = tiled_phases(m, kind);
    if (tiled.size() == 0) return unsuitable;
    Cost total = 0;
    for_each_phase(m, tiled, [&](const Winograd& phase) { total += phase.cost(); });
    if (tiled.size() == m.phase_count()) return total;
    // The images and the weights are then fetched twice. Fitted on Ice Lake.
    constexpr double for_second_pass = 1.6;
    return for_second_pass * total + direct_share(m, tiled) * direct.cost(m);
  }

  static int64_t workspace_floats(const Mapping& m) {
    int64_t most = 0;
    for_each_phase(m, tiled_phases(m, kind),
                   [&](const Winograd& phase) { most = greater(most, phase.workspace_floats()); });
    return most;
  }

  static void run(const Mapping& m, const float* source, ConvWeights weights, float* target,
                  const Epilogue& epilogue, float* workspace) {
    const bool suits = stored_blocks(m).suit_winograd(weights);
    const PhaseSet tiled = suits ? tiled_phases(m, kind) : PhaseSet{};
    bool summed = !suits;
    for_each_phase(m, tiled, [&](const Winograd& phase) {
      summed |= phase.run(source, weights, target, epilogue, workspace);
    });
    convolve_directly(stored_blocks(m), source, weights, target, epilogue, tiled);
    if (summed) note_algorithm(direct.name);
  }
};

template <const TileKind& kind, class Of = Entries<kind>>
constexpr ConvAlgorithm winograd_algorithm(const char* name) {
  ConvAlgorithm result = with_weight_blocks<stored_blocks>(name, Of::cost, Of::run);
  result.workspace_floats = Of::workspace_floats;
  return result;
}

}  // namespace

constinit const ConvAlgorithm winograd_4x4 = winograd_algorithm<tiles_4x4>("conv_winograd_4x4");
constinit const ConvAlgorithm winograd_2x2 = winograd_algorithm<tiles_2x2>("conv_winograd_2x2");
constinit const ConvAlgorithm winograd_1x4 = winograd_algorithm<tiles_1x4>("conv_winograd_1x4");
constinit const ConvAlgorithm winograd_4x4_by_2 =
    winograd_algorithm<tiles_4x4_by_2>("conv_winograd_4x4_by_2");
constinit const ConvAlgorithm winograd_1x4_by_2 =
    winograd_algorithm<tiles_1x4_by_2>("conv_winograd_1x4_by_2");
constinit const ConvAlgorithm winograd_1x4_by_4 =
    winograd_algorithm<tiles_1x4_by_4>("conv_winograd_1x4_by_4");
constinit const ConvAlgorithm winograd_1x4_by_5 =
    winograd_algorithm<tiles_1x4_by_5>("conv_winograd_1x4_by_5");

}  // namespace nbla::kernels::NBLA_ISA
