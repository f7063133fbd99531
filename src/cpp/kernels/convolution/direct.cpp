// Any convolution as a matrix product whose rows are target pixels. A table of pointers tells the
// micro-kernel where each tap of each pixel lies, so the image is never copied.

#include "kernels/convolution/weights.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

WeightBlocks direct_weight_blocks(const Mapping& m) {
  const bool by_dots = suits_dots(m.outputs, m.inputs, ceil_div(m.taps, m.phase_count()));
  return cache_sized_blocks(m, by_dots ? 1 : panel_width(m.outputs));
}

Cost direct_cost(const Mapping& m) {
  const double pixel_taps = static_cast<double>(m.conv.batch) * volume(m.conv, &WindowAxis::out) * m.taps;
  const double vectors = ceil_div(m.outputs, lanes);
  const double for_table = m.inputs >= 3 && vectors >= 4 ? 0.3 : 1.5;  // long taps hide it
  if (direct_weight_blocks(m).width > 1)
    return pixel_taps * m.conv.groups * (0.53 * m.inputs * vectors + for_table);
  return pixel_taps * m.conv.groups * (m.outputs * (0.7 * ceil_div(m.inputs, lanes) + 4.0 / m.taps) + 2);
}

int64_t most_phase_taps(const Mapping& m) {
  int64_t taps = 1;
  for (const WindowAxis& axis : m.conv.axes) {
    taps *= m.transposed && axis.dilation == 1 ? ceil_div(axis.taps, axis.stride) : axis.taps;
  }
  return taps;
}

// The tables that describe a chunk of one phase's pixels to the micro-kernel.
class Tables {
 public:
  explicit Tables(const WeightBlocks& blocks)
      : blocks_(blocks),
        taps_(most_phase_taps(blocks.mapping)),
        chunk_(bounded(4096 / taps_ / row_unit, 1, 8) * row_unit),
        zeros_(4 * blocks.depth),
        pointers_(8 * taps_ * (chunk_ + lanes)),
        offsets_(8 * (chunk_ + taps_)) {
    __builtin_memset(zeros_.as<float>(), 0, 4 * blocks.depth);
  }

  int64_t chunk() const { return chunk_; }

  // For `inputs` channels, which start at `source` in the first pixel of the batch.
  Segments sources(const Phase& phase, Range pixels, const float* source, int64_t inputs) const {
    const Mapping& m = blocks_.mapping;
    const float** pointers = pointers_.as<const float*>();
    int64_t* weight_offsets = offsets_.as<int64_t>() + chunk_;
    point_at_sources(phase, pixels, source, m.source_channels, zeros_.as<float>(), pointers, chunk_ + lanes);
    list_window_taps(m.conv, phase, inputs * blocks_.width, weight_offsets);
    return {phase.taps(), pointers, chunk_ + lanes, weight_offsets};
  }

  const int64_t* targets(const Phase& phase, Range pixels) const {
    const int64_t channels = blocks_.mapping.target_channels, step = phase.axes[2].step * channels;
    int64_t* offsets = offsets_.as<int64_t>();
    for_each_run(phase, pixels, [&](const PixelRun run) {
      const int64_t start = target_pixel(phase, run) * channels;
      for (int64_t i = 0; i < run.x.size(); ++i) offsets[run.index + i] = start + i * step;
    });
    return offsets;
  }

 private:
  const WeightBlocks& blocks_;
  int64_t taps_, chunk_;
  Scratch zeros_, pointers_, offsets_;
};

// Its rows count the pixels of the first phase, which is the largest. The others are cut in proportion.
struct Task {
  const WeightBlocks& blocks;
  const float* source;
  ConvWeights weights;
  float* target;
  const Epilogue& epilogue;
  PhaseSet skipped;

  void operator()(int64_t group, Range rows, Range outputs) const {
    const Mapping& m = blocks.mapping;
    const Scratch buffer(weights.packed ? 0 : 4 * blocks.buffer_floats(outputs.size()));
    const Tables tables(blocks);
    const int64_t column = group * m.outputs + outputs.begin;
    for (Range inputs = blocks.inputs_from(0); inputs.size() > 0; inputs = blocks.inputs_from(inputs.end)) {
      const Block shape{.rows = 0,
                        .columns = outputs.size(),
                        .depth = inputs.size(),
                        .b = blocks.fetch(weights, group, inputs, outputs, buffer.as<float>()),
                        .c = target + column,
                        .c_row = 0};
      const Epilogue term =
          for_term(moved(epilogue, column, column), shape.c, inputs.begin == 0, inputs.end == m.inputs);
      // A thread's next task most often has the next outputs.
      const Region next_weights =
          inputs.end < m.inputs
              ? blocks.locate(weights, group, blocks.inputs_from(inputs.end), outputs)
              : blocks.locate(weights, group, blocks.inputs_from(0), {outputs.end, m.outputs});
      multiply_rows(tables, shape, term, rows, source + group * m.inputs + inputs.begin, next_weights.start);
    }
  }

  // One block of weights, with all of the task's pixels.
  void multiply_rows(const Tables& tables, Block block, const Epilogue& term, Range rows, const float* inputs,
                     const float* next_weights) const {
    const Mapping& m = blocks.mapping;
    const Phase first_phase = m.phase(0);
    const int64_t phases = m.phase_count(), channels = m.source_channels;
    const auto chunk_from = [&](int64_t row) { return Range{row, lesser(rows.end, row + tables.chunk())}; };
    for (Range chunk = chunk_from(rows.begin); chunk.size() > 0; chunk = chunk_from(chunk.end)) {
      const Range ahead = m.exceeds_cache() ? new_sources(first_phase, chunk_from(chunk.end)) : Range{};
      for (int64_t index = 0, turn = 0; index < phases; ++index) {
        if (skipped.has(index)) continue;
        const Phase phase = m.phase(index);
        const Range pixels = in_proportion(chunk, first_phase.pixels(), phase.pixels());
        const Segments segments = tables.sources(phase, pixels, inputs, block.depth);
        block.rows = pixels.size();
        block.segments = &segments;
        block.c_offsets = tables.targets(phase, pixels);

        const Range share = piece(ahead.size(), phases - skipped.size(), turn++);
        Prefetcher prefetcher;
        prefetcher.add(
            {inputs + (ahead.begin + share.begin) * channels, block.depth, share.size(), channels});
        if (phases == 1 && m.exceeds_cache()) {
          prefetcher.add({block.c + chunk.end * m.target_channels, block.columns,
                          chunk_from(chunk.end).size(), m.target_channels});
        }
        prefetcher.pace(product_work(block.rows, block.columns, block.depth * segments.count));
        block.prefetcher = &prefetcher;

        const bool cold = weights.packed && chunk.begin == rows.begin && phases == 1;
        cold ? multiply_cold(block, term, next_weights) : multiply(block, term);
      }
    }
  }
};

void run_direct(const Mapping& m, const float* source, ConvWeights weights, float* target,
                const Epilogue& epilogue, float*) {
  convolve_directly(direct_weight_blocks(m), source, weights, target, epilogue);
}

}  // namespace

void convolve_directly(const WeightBlocks& blocks, const float* source, ConvWeights weights, float* target,
                       const Epilogue& epilogue, PhaseSet skipped) {
  const Mapping& m = blocks.mapping;
  if (skipped.size() == m.phase_count()) return;
  for_each_rectangle({.count = m.conv.groups,
                      .rows = m.conv.batch * m.phase(0).pixels(),
                      .columns = m.outputs,
                      .depth = m.inputs * m.taps,
                      .column_unit = greater(blocks.width, lanes),
                      .most_columns = l2_floats() / 2 / (blocks.depth * m.taps)},
                     Task{blocks, source, weights, target, epilogue, skipped});
}

constinit const ConvAlgorithm direct =
    with_weight_blocks<direct_weight_blocks>("conv_direct", direct_cost, run_direct);

}  // namespace nbla::kernels::NBLA_ISA
