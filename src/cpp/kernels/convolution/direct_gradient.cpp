// Any weight gradient as the product dy^T (outputs x pixels) patches (pixels x taps, inputs). Packing the
// second operand is what gathers the patches, a cache-sized block at a time.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/partial_weights.hpp"
#include "kernels/convolution/patches.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

Cost direct_gradient_cost(const Mapping& m) {
  const double vectors =
      static_cast<double>(m.conv.batch) * m.target_pixels * ceil_div(m.taps * m.inputs, lanes);
  const double copies = static_cast<double>(m.conv.batch) * m.target_pixels * patch_copies(m);
  return m.conv.groups * (vectors * 0.55 * m.outputs + 1.5 * copies);
}

int64_t parts(const Mapping& m) { return PartialWeights::parts_for(m, m.conv.batch * m.target_pixels); }

void run_direct_gradient(const Mapping& m, const float* x, const float* dy, float* dw, float* workspace) {
  sum_weight_gradient_directly(m, parts(m), x, dy, dw, workspace);
}

}  // namespace

void sum_weight_gradient_directly(const Mapping& m, int64_t part_count, const float* x, const float* dy,
                                  float* dw, float* workspace) {
  const PartialWeights partials(m, part_count, dw, workspace);
  const Phase phase = m.phase(0);
  const int64_t all_pixels = m.conv.batch * m.target_pixels;
  const int64_t unit = lesser(m.inputs, m.taps == 1 ? widest_panel : lanes);
  const int64_t most_inputs = bounded(320 / m.taps / unit * unit, unit, round_up(m.inputs, unit)),
                most_columns = most_inputs * m.taps;
  const int64_t most_pixels = bounded(l2_floats() / 4 / most_columns, 32, 256);
  const Outputs outputs{.count = m.conv.groups * partials.count(),
                        .rows = m.outputs,
                        .columns = m.inputs,
                        .depth = all_pixels / partials.count() * m.taps,
                        .column_unit = unit,
                        .most_columns = most_inputs,
                        .most_rows = greater(row_unit, l2_floats() / 3 / most_columns),
                        .extra_columns = ceil_div(8, m.taps)};
  for_each_rectangle(outputs, [&](int64_t output, Range rows, Range inputs) {
    const int64_t group = output % m.conv.groups, part = output / m.conv.groups;
    const Range pixels = piece(all_pixels, partials.count(), part);
    const int64_t step = even_block(pixels.size(), most_pixels), columns = m.taps * inputs.size();
    const int64_t stride = spread_stride(columns);
    const Scratch scratch(4 * (step + rows.size()) * stride);
    const float* source = x + group * m.inputs + inputs.begin;
    float* patches = scratch.as<float>();
    float* sums = patches + step * stride;
    const int64_t channel = group * m.outputs + rows.begin, width = panel_width(columns);
    for (int64_t k = 0; k < step; ++k) Vec(0).store(patches + k * stride + columns);
    for (int64_t first = pixels.begin; first < pixels.end; first += step) {
      const Range chunk{first, lesser(pixels.end, first + step)};
      gather_patches(phase, chunk, source, m.source_channels, inputs.size(), patches, stride);
      const Block block{.rows = rows.size(),
                        .columns = columns,
                        .depth = chunk.size(),
                        .a = dy + first * m.target_channels + channel,
                        .a_row = 1,
                        .a_step = m.target_channels,
                        .b = {patches, width, stride, width},
                        .c = sums,
                        .c_row = stride};
      NextBlock next;
      if (chunk.end < pixels.end && m.exceeds_cache()) {
        const Range ahead = new_sources(phase, {chunk.end, lesser(pixels.end, chunk.end + step)});
        next = {dy + chunk.end * m.target_channels + channel,
                {source + ahead.begin * m.source_channels, inputs.size(), ahead.size(), m.source_channels}};
      }
      multiply_transposed(block, {.addend = first == pixels.begin ? nullptr : sums}, next);
    }
    for (int64_t row = 0; row < rows.size(); ++row) {
      partials.store(part, channel + row, inputs, sums + row * stride, inputs.size());
    }
  });
  partials.add_up();
}

constinit const WeightGradientAlgorithm direct_gradient{
    .name = "conv_weight_direct", .cost = direct_gradient_cost, .parts = parts, .run = run_direct_gradient};

}  // namespace nbla::kernels::NBLA_ISA
