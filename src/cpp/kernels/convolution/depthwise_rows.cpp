#include "kernels/convolution/depthwise_rows.hpp"

#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int row_pixels_at_once = 8, widest_window = 7, longest_stride = 2;
constexpr int64_t longest_pixel_run = 32 * row_pixels_at_once;

// Adjacent positions of one phase, with some of their channels.
struct DepthwiseRun {
  int64_t pixels, channels;
  int64_t window_rows;
  const float* const* sources;  // pixel i under row r of the window is at sources[r * sources_row + i]
  int64_t sources_row;
  const float* weights;
  const int64_t* tap_offsets;  // into the weights of one vector of channels
  int64_t vector_weights;      // how many floats those are
  float* target;
  int64_t target_step;
};

// One vector of channels of a few pixels. Each source is loaded once for all the taps of a row that weigh it.
template <int width, int stride>
NBLA_INLINE void convolve_pixels(const DepthwiseRun& run, const Epilogue& epilogue, int64_t pixel,
                                 int64_t channel, int64_t count, const float* weights) {
  Vec sums[row_pixels_at_once] = {};
  const float* const* sources = run.sources + pixel * stride;
  const int64_t* taps = run.tap_offsets;
  for (int64_t left = run.window_rows; left > 0; --left, sources += run.sources_row, taps += width) {
    Vec row[width];
#pragma GCC unroll 8
    for (int tap = 0; tap < width; ++tap) row[tap] = Vec::load(weights + taps[tap]);
#pragma GCC unroll 32
    for (int column = 0; column < (row_pixels_at_once - 1) * stride + width; ++column) {
      const Vec value = Vec::load(sources[column] + channel, count);
#pragma GCC unroll 8
      for (int i = 0; i < row_pixels_at_once; ++i) {
        const int tap = column - i * stride;
        if (tap >= 0 && tap < width) sums[i] = fma(value, row[tap], sums[i]);
      }
    }
  }
  const Finisher finisher(epilogue, channel, count);
  const int64_t left = run.pixels - pixel;
  int64_t offset = pixel * run.target_step + channel;
#pragma GCC unroll 8
  for (int i = 0; i < row_pixels_at_once; ++i, offset += run.target_step) {
    if (i < left) finisher.store(sums[i], run.target, offset);
  }
}

template <int width, int stride>
void convolve_run(const DepthwiseRun& __restrict run, const Epilogue& __restrict epilogue) {
  for (int64_t pixel = 0; pixel < run.pixels; pixel += row_pixels_at_once) {
    const float* weights = run.weights;
    for_each_vector(run.channels, [&](int64_t channel, int64_t count) NBLA_INLINE_LAMBDA {
      convolve_pixels<width, stride>(run, epilogue, pixel, channel, count, weights);
      weights += run.vector_weights;
    });
  }
  activate(epilogue, run.target, run.pixels, run.channels, run.target_step);
}

template <int width = widest_window>
auto kernel_for(const PhaseAxis& x) -> void (*)(const DepthwiseRun&, const Epilogue&) {
  if constexpr (width > 1) {
    if (x.taps < width) return kernel_for<width - 1>(x);
  }
  return x.stride == 1 ? convolve_run<width, 1> : convolve_run<width, longest_stride>;
}

// How many source pixels along the width a run reads, once it is filled up to whole steps.
int64_t reach(const PhaseAxis& x, int64_t pixels) {
  return (round_up(pixels, row_pixels_at_once) - 1) * x.stride + x.taps;
}

// Points at `count` pixels of a line from `first` on, or at zeros where they are padding.
void point_at_line(const float* line, int64_t width, int64_t channels, int64_t first, int64_t count,
                   const float* zeros, const float** table) {
  const Range inside{bounded(-first, 0, count), line ? bounded(width - first, 0, count) : 0};
  int64_t i = 0;
  for (; i < inside.begin; ++i) table[i] = zeros;
  for (; i < inside.end; ++i) table[i] = line + (first + i) * channels;
  for (; i < count; ++i) table[i] = zeros;
}

}  // namespace

bool suits_depthwise_rows(const Mapping& m) {
  const WindowAxis& x = m.conv.axes[2];
  return m.inputs == 1 && m.outputs == 1 && x.dilation == 1 && x.stride <= lesser(x.taps, longest_stride) &&
         x.taps <= widest_window;
}

DepthwiseRows::DepthwiseRows(const Mapping& m, const Phase& phase, int64_t channels, const float* weights)
    : m_(m),
      x_(phase.axes[2]),
      channels_(channels),
      window_rows_(phase.axes[0].taps * phase.axes[1].taps),
      table_row_(reach(x_, lesser(x_.count, longest_pixel_run))),
      weights_(weights),
      scratch_(4 * round_up(channels, lanes) + 8 * window_rows_ * (x_.taps + 1 + table_row_)),
      zeros_(scratch_.as<float>()),
      tap_offsets_(reinterpret_cast<int64_t*>(zeros_ + round_up(channels, lanes))),
      lines_(reinterpret_cast<const float**>(tap_offsets_ + phase.taps())),
      table_(lines_ + window_rows_) {
  __builtin_memset(zeros_, 0, 4 * channels);
  list_window_taps(m.conv, phase, lanes, tap_offsets_);
}

void DepthwiseRows::convolve(Range positions, float* target, const Epilogue& epilogue) const {
  const int64_t step = x_.step * m_.target_channels;
  for (int64_t first = positions.begin; first < positions.end; first += longest_pixel_run) {
    const int64_t pixels = lesser(longest_pixel_run, positions.end - first),
                  offset = (first - positions.begin) * step;
    for (int64_t row = 0; row < window_rows_; ++row) {
      point_at_line(lines_[row], x_.sources, m_.source_channels, x_.origin + first * x_.stride,
                    reach(x_, pixels), zeros_, table_ + row * table_row_);
    }
    kernel_for(x_)({.pixels = pixels,
                    .channels = channels_,
                    .window_rows = window_rows_,
                    .sources = table_,
                    .sources_row = table_row_,
                    .weights = weights_,
                    .tap_offsets = tap_offsets_,
                    .vector_weights = m_.taps * lanes,
                    .target = target + offset,
                    .target_step = step},
                   moved(epilogue, offset, 0));
  }
}

void convolve_depthwise_rows(const Mapping& m, const float* source, const float* packed, float* target,
                             const Epilogue& epilogue) {
  // Tasks count runs of the first phase, which is the largest. The others are cut in proportion.
  const Phase first = m.phase(0);
  const int64_t width = first.axes[2].count, phases = m.phase_count();
  const int64_t across = ceil_div(width, longest_pixel_run),
                runs = m.conv.batch * first.pixels() / width * across;
  const Outputs outputs{
      .count = 1,
      .rows = runs,
      .columns = m.target_channels,
      .depth = 2 * width / across * m.taps,
      .column_unit = line_floats,
      .most_columns = round_up(m.target_channels, line_floats),
      // All phases of a task find its pixels in the cache.
      .most_rows =
          phases == 1 ? runs : greater(1, l2_floats() / 8 * across / (phases * width * m.target_channels)),
      .extra_rows = 0};
  for_each_rectangle(outputs, [&](int64_t, Range share, Range channels) {
    const int64_t channel = channels.begin;
    for (int64_t number = 0; number < phases; ++number) {
      const Phase phase = m.phase(number);
      const DepthwiseRows rows(m, phase, channels.size(), packed + channel * m.taps);
      const Range pixels = in_proportion(share, runs, m.conv.batch * phase.pixels());
      for_each_run(phase, pixels, [&](const PixelRun run) {
        const float** lines = rows.lines();
        for_each_line(phase, run, source + channel, m.source_channels,
                      [&](const float* line) { *lines++ = line; });
        const int64_t offset = target_pixel(phase, run) * m.target_channels + channel;
        rows.convolve(run.x, target + offset, moved(epilogue, offset, channel));
      });
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
