// The weight gradient in Winograd's domain: for each point, dy^T (outputs x tiles) x (tiles x inputs). A task
// keeps the sums for a rectangle of channels in its cache while the tiles pass through, and transforms them
// last. Where that gives a worse result than a direct sum would, the direct sum replaces it.
#include "core/algorithm_note.hpp"
#include "kernels/convolution/partial_weights.hpp"
#include "kernels/convolution/winograd_tiles.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

class WinogradGradient {
 public:
  WinogradGradient(const Mapping& m, const TileKind& kind) : m_(m), kind_(kind), tiling_(m, kind) {
    const int64_t scale = kind.points <= 16 ? 2 : 1;
    most_outputs_ = 64 * scale;
    most_inputs_ = greater(lanes, 64 / tiling_.pieces / lanes * lanes);
    const int64_t rows = lesser(m.outputs, most_outputs_),
                  columns = tiling_.pieces * lesser(m.inputs, most_inputs_);
    // Sums that stay in the cache beside short blocks of tiles want those; larger ones are visited seldom.
    const bool small = kind.points * rows * columns <= l2_floats() / 4;
    most_tiles_ = small ? bounded(l2_floats() / 4 / kind.points / (rows + columns), 32, 64) : 64;
  }

  // Every part ends with a transform of all the weights, so it should be long.
  int64_t parts() const {
    return PartialWeights::parts_for(m_, lesser(4 * tiling_.count, m_.conv.batch * m_.target_pixels));
  }

  Cost cost() const {
    const double tiles = tiling_.count, output_vectors = ceil_div(m_.outputs, lanes);
    const double input_vectors = tiling_.pieces * ceil_div(m_.inputs, lanes);
    const double products = 0.62 * (tiles + 1) * kind_.points * m_.outputs * input_vectors;
    const double transforms = tiles * (input_vectors * ceil_div(m_.outputs, most_outputs_) +
                                       (output_vectors + tiling_.pieces) * ceil_div(m_.inputs, most_inputs_));
    const double weights = parts() * m_.outputs * input_vectors;
    const double for_pieces = tiling_.has_wide_window() ? 1.25 : 1;  // a task then has few inputs
    return for_pieces * m_.conv.groups * (products + (transforms + 1.1 * weights) * tiling_.transform_cost());
  }

  void run(const float* x, const float* dy, float* dw, float* workspace) const {
    const int64_t batch = m_.conv.batch;
    const bool counts = are_whole_numbers(x, batch * m_.source_pixels * m_.source_channels) &&
                        are_whole_numbers(dy, batch * m_.target_pixels * m_.target_channels);
    if (!counts && !sum_tiles(x, dy, dw, workspace).is_severe(dw, m_.weight_floats())) return;
    note_algorithm(direct_gradient.name);
    sum_weight_gradient_directly(m_, parts(), x, dy, dw, workspace);
  }

 private:
  Cancellation sum_tiles(const float* x, const float* dy, float* dw, float* workspace) const {
    const PartialWeights partials(m_, parts(), dw, workspace);
    Cancellation cancellation;
    const Outputs rectangles{
        .count = m_.conv.groups * partials.count(),
        .rows = ceil_div(m_.outputs, lanes),
        .columns = m_.inputs,
        .depth = tiling_.count / partials.count() * kind_.points * tiling_.pieces * lanes,
        .column_unit = lesser(most_inputs_, 2 * lanes),
        .most_columns = most_inputs_,
        .most_rows = most_outputs_ / lanes,
        .extra_rows = 1,
        .extra_columns = lanes};
    for_each_rectangle(rectangles, [&](int64_t index, Range vectors, Range inputs) {
      const Range outputs{vectors.begin * lanes, lesser(m_.outputs, vectors.end * lanes)};
      cancellation.add_atomically(
          run_task(x, dy, partials, index / m_.conv.groups, index % m_.conv.groups, outputs, inputs));
    });
    partials.add_up();
    return cancellation;
  }

  Cancellation run_task(const float* x, const float* dy, const PartialWeights& partials, int64_t part,
                        int64_t group, Range outputs, Range inputs) const {
    const Range all_tiles = piece(tiling_.count, partials.count(), part);
    const int64_t step = even_block(all_tiles.size(), most_tiles_), columns = tiling_.pieces * inputs.size();
    PointMatrices a = PointMatrices::shaped(kind_.points, step, outputs.size()),
                  b = PointMatrices::shaped(kind_.points, step, columns);
    PointMatrices sums = PointMatrices::shaped(kind_.points, outputs.size(), columns);
    const Scratch scratch(4 * (a.floats + b.floats + sums.floats + m_.taps * inputs.size()));
    const Scratch tables(8 * 2 * tiling_.table_entries(step));
    a.data = scratch.as<float>();
    b.data = a.end();
    sums.data = b.end();

    const int64_t channel = group * m_.outputs + outputs.begin, width = panel_width(columns);
    x += group * m_.inputs + inputs.begin;
    dy += channel;
    TilePixels sources, targets;
    const auto locate = [&](int64_t first) {
      const Range tiles{first, lesser(all_tiles.end, first + step)};
      sources = tiling_.locate_sources(tiles, tables.as<int64_t>());
      targets = tiling_.locate_targets(tiles, tables.as<int64_t>() + tiling_.table_entries(step));
    };
    locate(all_tiles.begin);
    for (int64_t first = all_tiles.begin; first < all_tiles.end; first += step) {
      const int64_t depth = sources.tiles;
      kind_.output_gradients(dy, targets, outputs.size(), a);
      tiling_.transform_sources(x, sources, inputs.size(), b);

      locate(first + depth);
      Prefetcher prefetcher;
      if (m_.exceeds_cache()) {
        prefetcher.add(region_of(targets, dy, outputs.size(), m_.target_channels));
        prefetcher.add(region_of(sources, x, inputs.size(), m_.source_channels));
      }
      prefetcher.pace(kind_.points * product_work(outputs.size(), columns, depth));
      for (int64_t p = 0; p < kind_.points; ++p) {
        multiply({.rows = outputs.size(),
                  .columns = columns,
                  .depth = depth,
                  .a = a.of(p),
                  .a_row = 1,
                  .a_step = a.row,
                  .b = {b.of(p), width, b.row, width},
                  .c = sums.of(p),
                  .c_row = sums.row,
                  .prefetcher = &prefetcher},
                 {.addend = first == all_tiles.begin ? nullptr : sums.of(p)});
      }
    }

    float* taps = sums.end();
    int64_t* tap_offsets = tables.as<int64_t>();
    tiling_.list_taps(inputs.size(), tap_offsets);
    Cancellation cancellation;
    for (int64_t row = 0; row < outputs.size(); ++row) {
      for (int64_t piece = 0; piece < tiling_.pieces; ++piece) {
        kind_.weight_gradients({sums.data + row * sums.row + piece * inputs.size(), sums.point, 0},
                               inputs.size(), taps, tap_offsets + piece * kind_.taps, cancellation);
      }
      partials.store(part, channel + row, inputs, taps, inputs.size());
    }
    return cancellation;
  }

  const Mapping& m_;
  const TileKind& kind_;
  Tiling tiling_;
  int64_t most_outputs_, most_inputs_, most_tiles_;  // that a task works on at once
};

template <const TileKind& kind>
constexpr WeightGradientAlgorithm winograd_gradient_algorithm(const char* name) {
  return {
      .name = name,
      .cost =
          [](const Mapping& m) {
            return Tiling::suits(m, kind) ? WinogradGradient(m, kind).cost() : unsuitable;
          },
      .parts = [](const Mapping& m) { return WinogradGradient(m, kind).parts(); },
      .run = [](const Mapping& m, const float* x, const float* dy, float* dw,
                float* workspace) { WinogradGradient(m, kind).run(x, dy, dw, workspace); },
  };
}

}  // namespace

constinit const WeightGradientAlgorithm winograd_4x4_gradient =
    winograd_gradient_algorithm<tiles_4x4>("conv_weight_winograd_4x4");
constinit const WeightGradientAlgorithm winograd_2x2_gradient =
    winograd_gradient_algorithm<tiles_2x2>("conv_weight_winograd_2x2");
constinit const WeightGradientAlgorithm winograd_1x4_gradient =
    winograd_gradient_algorithm<tiles_1x4>("conv_weight_winograd_1x4");
constinit const WeightGradientAlgorithm winograd_4x4_by_2_gradient =
    winograd_gradient_algorithm<tiles_4x4_by_2>("conv_weight_winograd_4x4_by_2");
constinit const WeightGradientAlgorithm winograd_1x4_by_2_gradient =
    winograd_gradient_algorithm<tiles_1x4_by_2>("conv_weight_winograd_1x4_by_2");

}  // namespace nbla::kernels::NBLA_ISA
