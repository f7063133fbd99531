// Any weight gradient as the product dy^T (outputs x pixels) patches (pixels x taps, inputs). Packing the
// second operand is what gathers the patches, a cache-sized block at a time.
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/partial_weights.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Writes a row of (taps, `inputs`) for each pixel, and may overrun it by less than a vector.
void gather_patches(const Phase& phase, Range pixels, const float* image, int64_t channels, int64_t inputs,
                    float* patches, int64_t patch_stride) {
  const PhaseAxis z = phase.axes[0], y = phase.axes[1], x = phase.axes[2];
  // The taps along the width are then one run of memory.
  const bool adjacent = inputs == channels && x.dilation == 1;
  const Range clear{x.inside(0).begin, x.inside(x.taps - 1).end};
  const auto copy = [](const float* from, int64_t count, float* to) NBLA_INLINE_LAMBDA {
    for_each_vector(count, [&](int64_t i, int64_t n) { Vec::load(from + i, n).store(to + i); });
  };
  const auto zero = [](int64_t count, float* to) NBLA_INLINE_LAMBDA {
    for_each_vector(count, [&](int64_t i, int64_t) { Vec(0).store(to + i); });
  };
  for_each_run(phase, pixels, [&](const PixelRun& run) {
    float* taps = patches + run.index * patch_stride;
    for (int64_t u = 0; u < z.taps; ++u) {
      const int64_t plane = z.origin + run.z * z.stride + u * z.dilation;
      for (int64_t v = 0; v < y.taps; ++v, taps += x.taps * inputs) {
        const int64_t row = y.origin + run.y * y.stride + v * y.dilation;
        const bool inside = plane >= 0 && plane < z.sources && row >= 0 && row < y.sources;
        const int64_t line = ((run.image * z.sources + plane) * y.sources + row) * x.sources;
        float* to = taps;
        for (int64_t p = run.x.begin; p < run.x.end; ++p, to += patch_stride) {
          int64_t column = x.origin + p * x.stride;
          if (!inside) {
            zero(x.taps * inputs, to);
          } else if (adjacent && p >= clear.begin && p < clear.end) {
            copy(image + (line + column) * channels, x.taps * inputs, to);
          } else {
            for (int64_t w = 0; w < x.taps; ++w, column += x.dilation) {
              if (column < 0 || column >= x.sources) {
                zero(inputs, to + w * inputs);
              } else {
                copy(image + (line + column) * channels, inputs, to + w * inputs);
              }
            }
          }
        }
      }
    }
  });
}

Cost cost(const Mapping& m) {
  const double vectors =
      static_cast<double>(m.conv.batch) * m.target_pixels * ceil_div(m.taps * m.inputs, lanes);
  const double copies =
      static_cast<double>(m.conv.batch) * m.target_pixels * m.taps * ceil_div(m.inputs, lanes);
  return m.conv.groups * (vectors * 0.55 * m.outputs + 2 * copies);
}

int64_t parts(const Mapping& m) { return PartialWeights::parts_for(m, m.conv.batch * m.target_pixels); }

void run(const Mapping& m, const float* x, const float* dy, float* dw, float* workspace) {
  const PartialWeights partials(m, parts(m), dw, workspace);
  const Phase phase = m.phase(0);
  const int64_t all_pixels = m.conv.batch * m.target_pixels;
  const int64_t unit = lesser(m.inputs, m.taps == 1 ? widest_panel : lanes);
  const int64_t most_inputs = greater(unit, 320 / m.taps / unit * unit), most_columns = most_inputs * m.taps;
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
    const Scratch scratch(4 * ((step + rows.size()) * stride + copied_rows * step));
    float* patches = scratch.as<float>();
    float* sums = patches + step * stride;
    const int64_t channel = group * m.outputs + rows.begin, width = panel_width(columns);
    for (int64_t k = 0; k < step; ++k) Vec(0).store(patches + k * stride + columns);
    for (int64_t first = pixels.begin; first < pixels.end; first += step) {
      const Range chunk{first, lesser(pixels.end, first + step)};
      gather_patches(phase, chunk, x + group * m.inputs + inputs.begin, m.source_channels, inputs.size(),
                     patches, stride);
      const Block block{.rows = rows.size(),
                        .columns = columns,
                        .depth = chunk.size(),
                        .a = dy + first * m.target_channels + channel,
                        .a_row = 1,
                        .a_step = m.target_channels,
                        .b = {patches, width, stride, width},
                        .c = sums,
                        .c_row = stride};
      multiply_copying_a(block, {.addend = first == pixels.begin ? nullptr : sums},
                         sums + rows.size() * stride);
    }
    for (int64_t row = 0; row < rows.size(); ++row) {
      partials.store(part, channel + row, inputs, sums + row * stride, inputs.size());
    }
  });
  partials.add_up();
}

}  // namespace

constinit const WeightGradientAlgorithm direct_gradient{
    .name = "conv_weight_direct", .cost = cost, .parts = parts, .run = run};

}  // namespace nbla::kernels::NBLA_ISA
