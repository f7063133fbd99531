// Depthwise convolution and max pooling, from levels to levels.
//
// A vector of bytes is a block of channels, four to a lane. The depthwise sums take it as it is: sum i of a
// lane is that of its byte i, since the weights for that sum are zero at the other three.
#include "core/algorithm_note.hpp"
#include "core/thread_pool.hpp"
#include "kernels/convolution/geometry.hpp"
#include "kernels/int8/level_bytes.hpp"
#include "kernels/int8/level_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

constexpr int64_t band_pixels = 32;
constexpr int window_pixels_at_once = vector_registers / 8;

// The packed weights are blocks: this, and a BlockLevels for each tap.
struct DepthwiseBlock {
  NBLA_INLINE static int64_t floats(int64_t taps) {
    return static_cast<int64_t>(sizeof(DepthwiseBlock) + taps * sizeof(BlockLevels)) / 4;
  }

  Floats scales[block_vectors];
  BlockLevels sums;              // of w - w0
  alignas(Ints) bool has_bytes;  // whether the weights are bytes for VNNI. Otherwise w - w0 takes 16 bits
};

using WindowBand = FunctionRef<void(Range pixels, const LevelSources& sources)>;

// The table of a band has sources for whole numbers of `pixels_at_once`.
void for_each_band(const Conv& conv, const LevelRows& x, int padding_level, const LevelWriter& writer,
                   WindowBand body) {
  const Phase phase = Mapping(conv, ConvPass::forward).phase(0);
  const int64_t words = level_words(conv.in_channels), taps = phase.taps(), tap_stride = band_pixels + lanes;
  const int64_t padding_bytes = 4 * round_up(words, lanes);
  parallel_for(conv.batch * phase.pixels(), taps * padding_bytes / 4, [&](int64_t begin, int64_t end) {
    const Scratch padding(padding_bytes), table(sizeof(float*) * taps * tap_stride);
    __builtin_memset(padding.as<char>(), padding_level, padding_bytes);
    const LevelSources sources{table.as<const float*>(), taps, tap_stride, padding.as<float>()};
    for (int64_t first = begin; first < end; first += band_pixels) {
      const Range band{first, lesser(first + band_pixels, end)};
      point_at_sources(phase, band, x.words, words, sources.padding, sources.rows, tap_stride);
      for (int64_t i = band.size(); i % window_pixels_at_once != 0; ++i) {
        for (int64_t tap = 0; tap < taps; ++tap) sources.rows[tap * tap_stride + i] = sources.padding;
      }
      for (int64_t i = 0; x.nan_marks && i < band.size(); ++i) {
        if (sources.reads_nan(x, words, i)) writer.mark_nan(first + i);
      }
      body(band, sources);
    }
  });
}

template <int first>
NBLA_INLINE Vec every_other(Vec a, Vec b) {
  return [&]<int... i>(std::integer_sequence<int, i...>) {
    return __builtin_shufflevector(a.raw, b.raw, (2 * i + first)...);
  }(std::make_integer_sequence<int, lanes>());
}

// The biases of `count` channels, in the order of the sums.
NBLA_INLINE void load_biases(const float* from, int64_t count, Vec (&biases)[block_vectors]) {
  Vec x[block_vectors];
  for (int v = 0; v < block_vectors; ++v)
    x[v] = count > v * lanes ? Vec::load(from + v * lanes, lesser(lanes, count - v * lanes)) : Vec(0);
  const Vec even[] = {every_other<0>(x[0], x[1]), every_other<0>(x[2], x[3])};
  const Vec odd[] = {every_other<1>(x[0], x[1]), every_other<1>(x[2], x[3])};
  biases[0] = every_other<0>(even[0], even[1]);
  biases[1] = every_other<0>(odd[0], odd[1]);
  biases[2] = every_other<1>(even[0], even[1]);
  biases[3] = every_other<1>(odd[0], odd[1]);
}

// One block of channels, ready for the activations and results at hand.
struct DepthwiseColumn {
  const BlockLevels* weights;
  int64_t first_word, words;
  BlockLevels starts;
  Vec scales[block_vectors], biases[block_vectors];  // in steps of the results' grid
  bool has_bytes, has_nan;
};

DepthwiseColumn column_of(const DepthwiseBlock& block, Range channels, int64_t taps, LevelScale source,
                          float step, const float* bias) {
  DepthwiseColumn column{};
  column.weights = reinterpret_cast<const BlockLevels*>(&block + 1);
  column.first_word = channels.begin / 4;
  column.words = level_words(channels.size());
  column.has_bytes = block.has_bytes;
  if (bias) load_biases(bias + channels.begin, channels.size(), column.biases);
  for (int v = 0; v < block_vectors; ++v) {
    column.starts[v] = block.sums[v] * -source.zero;
    column.scales[v] = Vec(block.scales[v]) * source.scale;
    column.has_nan |= count_in_steps(step, taps, column.starts[v], column.scales[v], column.biases[v]);
  }
  return column;
}

template <bool has_bytes>
void convolve_column(const DepthwiseColumn& __restrict column, Range pixels, const LevelSources sources,
                     const LevelRounding rounding, const LevelWriter writer) {
  for (int64_t first = 0; first < pixels.size(); first += window_pixels_at_once) {
    BlockLevels sums[window_pixels_at_once];
#pragma GCC unroll 16
    for (int i = 0; i < window_pixels_at_once * block_vectors; ++i) sums[i / 4][i % 4] = column.starts[i % 4];
    int64_t tap = 0;
    do {
      const BlockLevels& w = column.weights[tap];
#pragma GCC unroll window_pixels_at_once
      for (int p = 0; p < window_pixels_at_once; ++p) {
        const Ints a =
            to_bits(Vec::load(sources.rows[tap * sources.tap_stride + first + p] + column.first_word));
        const BytePairs halves = BytePairs::of_unsigned(a);
#pragma GCC unroll block_vectors
        for (int v = 0; v < block_vectors; ++v) {
          if (has_bytes) add_by_vnni(sums[p][v], a, w[v]);
          if (!has_bytes) {
            const Ints products = multiply_pairs(v % 2 ? halves.upper : halves.lower, Shorts(w[v]));
            sums[p][v] = Ints(Bits(sums[p][v]) + Bits(products));
          }
        }
      }
    } while (++tap < sources.taps);
#pragma GCC unroll window_pixels_at_once
    for (int p = 0; p < window_pixels_at_once; ++p) {
      BlockLevels levels;
#pragma GCC unroll block_vectors
      for (int v = 0; v < block_vectors; ++v)
        levels[v] = rounding.level(fma(to_floats(sums[p][v]), column.scales[v], column.biases[v]));
      if (first + p < pixels.size())
        as_interleaved_bytes(levels).store(writer.row(pixels.begin + first + p) + column.first_word,
                                           column.words);
    }
  }
}

void pack_depthwise_block(const LevelShape& shape, const LevelWeights& weights, int64_t first,
                          DepthwiseBlock& block) {
  const int64_t count = lesser(block_width, shape.columns - first);
  block.has_bytes = has_vnni();
  for (int64_t j = 0; j < count; ++j) block.has_bytes &= column_scale(weights, first + j).zero == 0;
  auto* const taps = reinterpret_cast<BlockLevels*>(&block + 1);
  for (int64_t j = 0; j < count; ++j) {
    const auto [scale, zero] = column_scale(weights, first + j);
    const int64_t byte = j % 4, lane = j / 4;
    block.scales[byte][lane] = scale;
#pragma GCC unroll 1
    for (int64_t tap = 0; tap < shape.taps; ++tap) {
      const uint8_t level = weights.levels[(first + j) * weights.column_stride + tap];
      const int32_t weight = static_cast<int8_t>(weights.is_signed ? level : level ^ 0x80) - zero;
      block.sums[byte][lane] += weight;
      taps[tap][byte][lane] =
          block.has_bytes ? (weight & 0xff) << 8 * byte : (weight & 0xffff) << 16 * (byte / 2);
    }
  }
}

LevelWriter writer_of_images(const Conv& conv, float* y) {
  return {y, {conv.batch * volume(conv, &WindowAxis::out), conv.out_channels}};
}

}  // namespace

int64_t level_depthwise_floats(const LevelShape& shape) {
  return ceil_div(shape.columns, block_width) * DepthwiseBlock::floats(shape.taps);
}

void pack_level_depthwise(const LevelShape& shape, const LevelWeights& weights, float* packed) {
  __builtin_memset(packed, 0, 4 * level_depthwise_floats(shape));
  for (int64_t first = 0; first < shape.columns;
       first += block_width, packed += DepthwiseBlock::floats(shape.taps))
    pack_depthwise_block(shape, weights, first, *reinterpret_cast<DepthwiseBlock*>(packed));
}

void level_depthwise(const Conv& conv, const LevelRows& x, const float* packed, float* y,
                     const LevelGrid& grid, const Epilogue& epilogue) {
  note_algorithm("levels_depthwise");
  const LevelWriter writer = writer_of_images(conv, y);
  writer.begin(scale_of_grid(grid));
  const LevelRounding rounding(grid, epilogue);
  const int64_t taps = volume(conv, &WindowAxis::taps), count = ceil_div(conv.out_channels, block_width);
  const Scratch scratch(count * sizeof(DepthwiseColumn));
  DepthwiseColumn* const columns = scratch.as<DepthwiseColumn>();
  for (int64_t i = 0; i < count; ++i, packed += DepthwiseBlock::floats(taps)) {
    const Range channels{i * block_width, lesser((i + 1) * block_width, conv.out_channels)};
    columns[i] = column_of(*reinterpret_cast<const DepthwiseBlock*>(packed), channels, taps, x.scale,
                           grid.step, epilogue.bias);
  }
  for_each_band(conv, x, x.scale.zero, writer, [&](Range pixels, const LevelSources& sources) {
    for (const DepthwiseColumn* column = columns; column != columns + count; ++column) {
      for (int64_t pixel = pixels.begin; column->has_nan && pixel < pixels.end; ++pixel)
        writer.mark_nan(pixel);
      const auto convolve = column->has_bytes ? convolve_column<true> : convolve_column<false>;
      convolve(*column, pixels, sources, rounding, writer);
    }
  });
}

void level_max_pool(const Conv& window, const LevelRows& x, float* y) {
  using Bytes = uint8_t __attribute__((vector_size(4 * lanes)));
  note_algorithm("levels_pool");
  const LevelWriter writer = writer_of_images(window, y);
  writer.begin(x.scale);
  const int64_t words = level_words(window.in_channels);
  for_each_band(window, x, 0, writer, [&](Range pixels, const LevelSources& sources) {
    for (int64_t i = 0; i < pixels.size(); ++i) {
      for (int64_t word = 0; word < words; word += lanes) {
        Bytes highest{};
        for (int64_t tap = 0; tap < sources.taps; ++tap) {
          const Bytes levels = Bytes(Vec::load(sources.rows[tap * sources.tap_stride + i] + word).raw);
          highest = levels > highest ? levels : highest;
        }
        Vec(Floats(highest)).store(writer.row(pixels.begin + i) + word, lesser(lanes, words - word));
      }
    }
  });
}

}  // namespace nbla::kernels::NBLA_ISA
