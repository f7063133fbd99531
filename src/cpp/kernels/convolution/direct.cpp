// Any convolution as a matrix product whose rows are target pixels. A table of pointers tells the
// micro-kernel where each tap of each pixel lies, so the image is never copied.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/weights.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Two panels of a block take half of the cache.
WeightBlocks weight_blocks(const Mapping& m) {
  const int64_t most = bounded(l2_floats() / 4 / widest_panel / m.taps, 8, 512);
  return {m, lesser(m.inputs, even_block(m.inputs, most, 8)), panel_width(m.outputs)};
}

Cost cost(const Mapping& m) {
  const double pixel_taps = static_cast<double>(m.conv.batch) * volume(m.conv, &WindowAxis::out) * m.taps;
  return pixel_taps * m.conv.groups * (0.53 * m.inputs + 0.5) * ceil_div(m.outputs, lanes);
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
    const int64_t chunk = bounded(4096 / m.taps / row_unit, 1, 8) * row_unit;
    const int64_t weight_floats = weights.packed ? 0 : blocks.buffer_floats(outputs.size());
    const Scratch floats(4 * (weight_floats + blocks.depth));
    const Scratch pointers(8 * m.taps * chunk), offsets(8 * (chunk + m.taps));
    float* zeros = floats.as<float>() + weight_floats;
    __builtin_memset(zeros, 0, 4 * blocks.depth);
    int64_t* c_offsets = offsets.as<int64_t>();
    int64_t* b_offsets = c_offsets + chunk;

    const int64_t column = group * m.outputs + outputs.begin;
    const int64_t phases = m.phase_count(), all_rows = m.conv.batch * m.phase(0).pixels();
    for (Range inputs = blocks.inputs_from(0); inputs.size() > 0; inputs = blocks.inputs_from(inputs.end)) {
      const Panels panels = blocks.fetch(weights, group, inputs, outputs, floats.as<float>());
      const float* upcoming = blocks.upcoming(weights, group, inputs, outputs);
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
                           pointers.as<const float*>(), chunk);
          list_window_taps(m.conv, phase, inputs.size() * blocks.width, b_offsets);
          for_each_run(phase, pixels, [&](const PixelRun& run) {
            const int64_t start = target_pixel(phase, run), step = phase.axes[2].step,
                          channels = m.target_channels;
            for (int64_t i = 0, n = run.x.size(); i < n; ++i)
              c_offsets[run.index + i] = (start + i * step) * channels;
          });
          const Segments segments{phase.taps(), pointers.as<const float*>(), chunk, b_offsets};
          multiply({.rows = pixels.size(),
                    .columns = outputs.size(),
                    .depth = inputs.size(),
                    .segments = &segments,
                    .b = panels,
                    .c = target + column,
                    .c_row = 0,
                    .c_offsets = c_offsets,
                    .upcoming = first == rows.begin ? upcoming : nullptr},
                   term);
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
                      .column_unit = blocks.width,
                      .most_columns = l2_floats() / 2 / (blocks.depth * m.taps)},
                     Task{blocks, source, weights, target, epilogue});
}

}  // namespace

constinit const ConvAlgorithm direct{
    .name = "conv_direct",
    .cost = cost,
    .workspace_floats = [](const Mapping&) { return int64_t{0}; },
    .packed_floats = [](const Mapping& m) { return weight_blocks(m).packed_floats(); },
    .pack = [](const Mapping& m, const float* weights,
               float* packed) { weight_blocks(m).pack(weights, packed); },
    .run = run,
};

}  // namespace nbla::kernels::NBLA_ISA
