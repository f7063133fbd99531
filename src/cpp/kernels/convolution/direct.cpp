// Any convolution as a matrix product whose rows are target pixels. A table of pointers tells the
// micro-kernel where each tap of each pixel lies, so the image is never copied.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/weights.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Two panels of a block take half of the cache.
WeightBlocks weight_blocks(const Mapping& m) {
  const int64_t width =
      suits_dots(m.outputs, m.inputs, ceil_div(m.taps, m.phase_count())) ? 1 : panel_width(m.outputs);
  const int64_t most =
      bounded(l2_floats() / 4 / m.taps / bounded(round_up(m.outputs, width), 1, widest_panel), 8, 512);
  return {m, lesser(m.inputs, even_block(m.inputs, most, width == 1 ? lanes : 8)), width};
}

Cost cost(const Mapping& m) {
  const double pixel_taps = static_cast<double>(m.conv.batch) * volume(m.conv, &WindowAxis::out) * m.taps;
  const double vectors = ceil_div(m.outputs, lanes);
  if (weight_blocks(m).width > 1) return pixel_taps * m.conv.groups * (0.53 * m.inputs * vectors + 1.5);
  return pixel_taps * m.conv.groups * (m.outputs * (0.7 * ceil_div(m.inputs, lanes) + 4.0 / m.taps) + 2);
}

struct Task {
  const WeightBlocks& blocks;
  const float* source;
  ConvWeights weights;
  float* target;
  const Epilogue& epilogue;

  // `rows` counts the pixels of the first phase, which is the largest; the others are cut in proportion.
  void operator()(int64_t group, Range rows, Range outputs) const {
    const Mapping& m = blocks.mapping;
    const Phase first_phase = m.phase(0);
    const int64_t phases = m.phase_count(), all_rows = m.conv.batch * first_phase.pixels();
    int64_t taps = 1;  // the most that a phase has
    for (const WindowAxis& axis : m.conv.axes)
      taps *= m.transposed && axis.dilation == 1 ? ceil_div(axis.taps, axis.stride) : axis.taps;
    const int64_t chunk = bounded(4096 / taps / row_unit, 1, 8) * row_unit;
    const int64_t weight_floats = weights.packed ? 0 : blocks.buffer_floats(outputs.size());
    const Scratch floats(4 * (weight_floats + blocks.depth));
    const Scratch pointers(8 * taps * (chunk + lanes)), offsets(8 * (chunk + taps));
    float* zeros = floats.as<float>() + weight_floats;
    __builtin_memset(zeros, 0, 4 * blocks.depth);
    int64_t* c_offsets = offsets.as<int64_t>();
    int64_t* b_offsets = c_offsets + chunk;

    const int64_t column = group * m.outputs + outputs.begin;
    for (Range inputs = blocks.inputs_from(0); inputs.size() > 0; inputs = blocks.inputs_from(inputs.end)) {
      const Panels panels = blocks.fetch(weights, group, inputs, outputs, floats.as<float>());
      const Region next = blocks.locate(weights, group, blocks.inputs_from(inputs.end), outputs);
      const Epilogue term = for_term(moved(epilogue, column, column), target + column, inputs.begin == 0,
                                     inputs.end == m.inputs);
      for (int64_t first = rows.begin; first < rows.end; first += chunk) {
        for (int64_t index = 0; index < phases; ++index) {
          const Phase phase = m.phase(index);
          const auto scaled = [&](int64_t row) {
            return static_cast<int64_t>(static_cast<__int128>(row) * (m.conv.batch * phase.pixels()) /
                                        all_rows);
          };
          const Range pixels{scaled(first), scaled(lesser(first + chunk, rows.end))};
          point_at_sources(phase, pixels, source + group * m.inputs + inputs.begin, m.source_channels, zeros,
                           pointers.as<const float*>(), chunk + lanes);
          list_window_taps(m.conv, phase, inputs.size() * blocks.width, b_offsets);
          for_each_run(phase, pixels, [&](const PixelRun& run) {
            const int64_t start = target_pixel(phase, run), step = phase.axes[2].step,
                          channels = m.target_channels;
            for (int64_t i = 0, n = run.x.size(); i < n; ++i)
              c_offsets[run.index + i] = (start + i * step) * channels;
          });
          const Segments segments{phase.taps(), pointers.as<const float*>(), chunk + lanes, b_offsets};
          Prefetcher prefetcher;
          if (m.exceeds_cache() && pixels.size() > 0) {
            // Each phase fetches its share of what the next chunk reads.
            const int64_t ahead = lesser(chunk, rows.end - first - chunk);
            const Range fresh = new_sources(first_phase, {first + chunk, first + chunk + ahead});
            const Range share = piece(fresh.size(), phases, index);
            prefetcher.add(
                {source + (fresh.begin + share.begin) * m.source_channels + group * m.inputs + inputs.begin,
                 inputs.size(), share.size(), m.source_channels});

            prefetcher.pace(product_work(pixels.size(), outputs.size(), inputs.size() * phase.taps()));
          }
          const Block block{.rows = pixels.size(),
                            .columns = outputs.size(),
                            .depth = inputs.size(),
                            .segments = &segments,
                            .b = panels,
                            .c = target + column,
                            .c_row = 0,
                            .c_offsets = c_offsets,
                            .prefetcher = &prefetcher};
          weights.packed&& first == rows.begin&& phases == 1 ? multiply_cold(block, term, next.start)
                                                             : multiply(block, term);
        }
      }
    }
  }
};

void run(const Mapping& m, const float* source, ConvWeights weights, float* target, const Epilogue& epilogue,
         float*) {
  const WeightBlocks blocks = weight_blocks(m);
  for_each_rectangle({.count = m.conv.groups,
                      .rows = m.conv.batch * m.phase(0).pixels(),
                      .columns = m.outputs,
                      .depth = m.inputs * m.taps,
                      .column_unit = greater(blocks.width, lanes),
                      .most_columns = l2_floats() / 2 / (blocks.depth * m.taps)},
                     Task{blocks, source, weights, target, epilogue});
}

// With only a few input channels the taps are too short for a table to pay, and the patches are copied
// instead.
Cost patch_cost(const Mapping& m) {
  if (m.inputs >= lanes || m.inputs * m.taps > 1024) return unsuitable;
  for (const WindowAxis& axis : m.conv.axes) {
    if (m.transposed && axis.stride > 1) return unsuitable;
  }
  const double pixels = static_cast<double>(m.conv.batch) * m.target_pixels;
  return pixels * m.conv.groups *
         (0.53 * m.taps * m.inputs * ceil_div(m.outputs, lanes) + 1.5 * patch_copies(m));
}

WeightBlocks patch_weights(const Mapping& m) { return {m, m.inputs, panel_width(m.outputs)}; }

// The patches of a data gradient meet the window back to front.
Panels with_taps_reversed(const Mapping& m, Panels panels, int64_t outputs, float* buffer) {
  const int64_t floats = m.inputs * panels.width;
  for (int64_t panel = 0; panel < ceil_div(outputs, panels.width); ++panel) {
    for (int64_t tap = 0; tap < m.taps; ++tap) {
      __builtin_memcpy(buffer + panel * panels.stride + tap * floats,
                       panels.data + (panel + 1) * panels.stride - (tap + 1) * floats, 4 * floats);
    }
  }
  panels.data = buffer;
  return panels;
}

void run_patches(const Mapping& m, const float* source, ConvWeights weights, float* target,
                 const Epilogue& epilogue, float*) {
  const WeightBlocks blocks = patch_weights(m);
  const Phase phase = m.phase(0);
  const int64_t depth = m.taps * m.inputs, stride = spread_stride(depth);
  const int64_t chunk = bounded(cache_sizes().l1 / 4 / stride / row_unit, 2, 8) * row_unit;
  const Outputs rectangles{.count = m.conv.groups,
                           .rows = m.conv.batch * m.target_pixels,
                           .columns = m.outputs,
                           .depth = depth,
                           .column_unit = blocks.width,
                           .most_columns = greater(l2_floats() / 2 / depth, 4 * widest_panel),
                           .extra_columns = lanes};
  for_each_rectangle(rectangles, [&](int64_t group, Range rows, Range outputs) {
    const Scratch patches(4 * chunk * stride),
        buffer(weights.packed ? 0 : 4 * blocks.buffer_floats(outputs.size()));
    const Scratch reversed(m.transposed ? 4 * blocks.buffer_floats(outputs.size()) : 0);
    Panels panels = blocks.fetch(weights, group, {0, m.inputs}, outputs, buffer.as<float>());
    if (m.transposed) panels = with_taps_reversed(m, panels, outputs.size(), reversed.as<float>());
    const int64_t column = group * m.outputs + outputs.begin;
    for (int64_t first = rows.begin; first < rows.end; first += chunk) {
      const Range pixels{first, lesser(rows.end, first + chunk)};
      const int64_t offset = first * m.target_channels + column;
      gather_patches(phase, pixels, source + group * m.inputs, m.source_channels, m.inputs,
                     patches.as<float>(), stride);
      Prefetcher prefetcher;
      if (m.exceeds_cache()) {
        prefetcher.add({target + offset + pixels.size() * m.target_channels, outputs.size(),
                        lesser(chunk, rows.end - pixels.end), m.target_channels});
        prefetcher.pace(product_work(pixels.size(), outputs.size(), depth));
      }
      multiply({.rows = pixels.size(),
                .columns = outputs.size(),
                .depth = depth,
                .a = patches.as<float>(),
                .a_row = stride,
                .b = panels,
                .c = target + offset,
                .c_row = m.target_channels,
                .prefetcher = &prefetcher},
               moved(epilogue, offset, column));
    }
  });
}

template <WeightBlocks (*blocks)(const Mapping&)>
constexpr ConvAlgorithm algorithm(const char* name, decltype(ConvAlgorithm::cost) cost,
                                  decltype(ConvAlgorithm::run) run) {
  return {
      .name = name,
      .cost = cost,
      .workspace_floats = [](const Mapping&) { return int64_t{0}; },
      .packed_floats = [](const Mapping& m) { return blocks(m).packed_floats(); },
      .pack = [](const Mapping& m, const float* weights, float* packed) { blocks(m).pack(weights, packed); },
      .run = run,
  };
}

}  // namespace

constinit const ConvAlgorithm direct = algorithm<weight_blocks>("conv_direct", cost, run);
constinit const ConvAlgorithm patches = algorithm<patch_weights>("conv_patches", patch_cost, run_patches);

}  // namespace nbla::kernels::NBLA_ISA
