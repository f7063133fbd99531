#include "kernels/convolution/weights.hpp"

#include "core/thread_pool.hpp"
#include "kernels/convolution/winograd_checks.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// One vector's worth of outputs, from `count` rows of (inputs, taps).
void pack_forward(const Mapping& m, const float* from, int64_t inputs, int64_t count, int64_t width,
                  float* to) {
  const int64_t taps = m.taps, tap_stride = inputs * width;
  int64_t tap = 0;
  for_each_column(from, m.output_stride, count, inputs * taps, [&](int64_t, Vec row) NBLA_INLINE_LAMBDA {
    row.store(to + tap * tap_stride);
    if (++tap < taps) return;
    tap = 0;
    to += width;
  });
}

// The same from `inputs` matrices of (count, taps).
void pack_transposed(const Mapping& m, const float* from, int64_t inputs, int64_t count, int64_t width,
                     float* to) {
  const int64_t taps = m.taps, tap_stride = inputs * width;
  for (int64_t input = 0; input < inputs; ++input, from += m.input_stride, to += width) {
    for_each_column(from, taps, count, taps,
                    [&](int64_t tap, Vec row) NBLA_INLINE_LAMBDA { row.store(to + tap * tap_stride); });
  }
}

// With so few taps, picking each one out of its few vectors is cheaper than a transposition.
template <int taps>
void pack_few_transposed(const Mapping& m, const float* from, int64_t inputs, int64_t count, int64_t width,
                         float* to) {
  for (int64_t input = 0; input < inputs; ++input, from += m.input_stride, to += width) {
    Vec parts[taps];
#pragma GCC unroll 4
    for (int i = 0; i < taps; ++i)
      parts[i] = Vec::load(from + i * lanes, bounded(count * taps - i * lanes, 0, lanes));
#pragma GCC unroll 4
    for (int tap = 0; tap < taps; ++tap) {
      const Ints places = lane_numbers() * taps + tap;
      Vec row = permute(parts[0], places);
#pragma GCC unroll 4
      for (int i = 1; i < taps; ++i)
        row = select(is_nonzero(places / lanes - i), row, permute(parts[i], places));
      row.store(to + tap * inputs * width);
    }
  }
}

}  // namespace

// Two panels of a block take half of the cache.
WeightBlocks cache_sized_blocks(const Mapping& m, int64_t width) {
  const int64_t most =
      bounded(l2_floats() / 4 / m.taps / bounded(round_up(m.outputs, width), 1, widest_panel), 8, 512);
  return {m, lesser(m.inputs, even_block(m.inputs, most, width == 1 ? lanes : 8)), width};
}

int64_t WeightBlocks::offset(int64_t group, Range inputs, int64_t output) const {
  const int64_t before = (group * mapping.inputs + inputs.begin) * round_up(mapping.outputs, width);
  return (before + output * inputs.size()) * mapping.taps;
}

int64_t WeightBlocks::packed_floats() const { return offset(mapping.conv.groups, {0, 0}, 0) + 1; }

bool WeightBlocks::suit_winograd(ConvWeights weights) const {
  if (weights.packed) return weights.data[packed_floats() - 1] != 0;
  return mapping.conv.axes[2].taps > 1 && weights_suit_winograd(mapping, weights.data);
}

void WeightBlocks::pack(const float* weights, float* packed) const {
  const int64_t blocks = ceil_div(mapping.inputs, depth);
  parallel_for(mapping.conv.groups * blocks, 2 * buffer_floats(mapping.outputs),
               [&](int64_t begin, int64_t end) {
                 for (int64_t index = begin; index < end; ++index) {
                   const Range inputs = inputs_from(index % blocks * depth);
                   fetch({weights}, index / blocks, inputs, {0, mapping.outputs},
                         packed + offset(index / blocks, inputs, 0));
                 }
               });
  packed[packed_floats() - 1] = suit_winograd({weights});
}

Panels WeightBlocks::fetch(ConvWeights weights, int64_t group, Range inputs, Range outputs,
                           float* buffer) const {
  const Mapping& m = mapping;
  const int64_t stride = m.taps * inputs.size() * width;
  if (weights.packed) return {weights.data + offset(group, inputs, outputs.begin), width, width, stride};

  const float* from = locate(weights, group, inputs, outputs).start;
  if (m.taps == 1) {
    return pack_panels(from, {m.input_stride, m.output_stride}, inputs.size(), outputs.size(), width, buffer);
  }
  if (width == 1) {
    for (int64_t output = 0; output < outputs.size(); ++output) {
      transpose_matrix(from + output * m.output_stride, m.input_stride, inputs.size(), m.taps,
                       buffer + output * stride, inputs.size());
    }
    return {buffer, 1, 1, stride};
  }
  const auto pack_vector = !m.transposed ? pack_forward
                           : m.taps == 2 ? pack_few_transposed<2>
                           : m.taps == 3 ? pack_few_transposed<3>
                           : m.taps == 4 ? pack_few_transposed<4>
                                         : pack_transposed;
  for (int64_t output = 0; output < outputs.size(); output += lanes) {
    pack_vector(m, from + output * m.output_stride, inputs.size(), lesser(lanes, outputs.size() - output),
                width, buffer + output / width * stride + output % width);
  }
  return {buffer, width, width, stride};
}

Region WeightBlocks::locate(ConvWeights weights, int64_t group, Range inputs, Range outputs) const {
  const Mapping& m = mapping;
  if (inputs.size() <= 0 || outputs.size() <= 0) return {};
  if (weights.packed) {
    const Range block = block_of(inputs.begin);
    return {weights.data + offset(group, block, outputs.begin) + (inputs.begin - block.begin) * width,
            (lesser(inputs.end, block.end) - inputs.begin) * width, m.taps * ceil_div(outputs.size(), width),
            block.size() * width};
  }
  const float* start = weights.data + group * m.inputs * m.outputs * m.taps + inputs.begin * m.input_stride +
                       outputs.begin * m.output_stride;
  if (m.transposed) return {start, outputs.size() * m.taps, inputs.size(), m.input_stride};
  return {start, inputs.size() * m.taps, outputs.size(), m.output_stride};
}

}  // namespace nbla::kernels::NBLA_ISA
