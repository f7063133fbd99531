// With only a few input channels, as in a network's first layer, the taps are too short for a table of
// pointers to pay. The patches of a few pixels are copied instead, and multiplied as plain rows.
#include "kernels/convolution/patches.hpp"
#include "kernels/convolution/weights.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

Cost few_inputs_cost(const Mapping& m) {
  if (m.inputs >= lanes || m.inputs * m.taps > 1024) return unsuitable;
  for (const WindowAxis& axis : m.conv.axes) {
    if (m.transposed && axis.stride > 1) return unsuitable;
  }
  const double pixels = static_cast<double>(m.conv.batch) * m.target_pixels;
  return pixels * m.conv.groups *
         (0.53 * m.taps * m.inputs * ceil_div(m.outputs, lanes) + 1.5 * patch_copies(m));
}

WeightBlocks few_inputs_weight_blocks(const Mapping& m) { return {m, m.inputs, panel_width(m.outputs)}; }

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

void run_few_inputs(const Mapping& m, const float* source, ConvWeights weights, float* target,
                    const Epilogue& epilogue, float*) {
  const WeightBlocks blocks = few_inputs_weight_blocks(m);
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
    const Scratch patches(4 * chunk * stride);
    const Scratch buffer(weights.packed ? 0 : 4 * blocks.buffer_floats(outputs.size()));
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

}  // namespace

constinit const ConvAlgorithm few_inputs =
    with_weight_blocks<few_inputs_weight_blocks>("conv_few_inputs", few_inputs_cost, run_few_inputs);

}  // namespace nbla::kernels::NBLA_ISA
