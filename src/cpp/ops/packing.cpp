// Batches of sequences, with and without their padding. The hidden output of both ops is the row of the
// padded array that each packed row belongs in.
#include "schema/packing.hpp"

#include "core/copy.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/expressions.hpp"
#include "ops/take.hpp"

namespace nbla::ops {
namespace {

constexpr int positions_output = 2;

// The sum of a list, which must descend from at most `largest` to at least 0.
int64_t checked_sum(const Tensor& list, int64_t largest, const char* name) {
  NBLA_REQUIRE(list.shape.ndim() == 1, "{} must have one axis, got shape {}", name, list.shape);
  const int64_t* values = list.data<int64_t>();
  int64_t total = 0;
  for (int64_t i = 0; i < list.shape[0]; total += values[i++]) {
    NBLA_REQUIRE(values[i] >= 0 && values[i] <= largest, "{} must be from 0 to {}, got {}", name, largest,
                 values[i]);
    NBLA_REQUIRE(i == 0 || values[i] <= values[i - 1], "{} must be in descending order, got {} after {}",
                 name, values[i], values[i - 1]);
  }
  return total;
}

// For each i below `count`, how many entries of a descending list exceed it. This turns lengths into batch
// sizes, and back.
Tensor conjugate(const Tensor& list, int64_t count) {
  const Tensor result = Tensor::empty(Layout::dense({count}), DType::int64);
  int64_t above = list.shape[0];
  for (int64_t i = 0; i < count; ++i) {
    while (above > 0 && list.data<int64_t>()[above - 1] <= i) --above;
    result.data<int64_t>()[i] = above;
  }
  return result;
}

Tensor padded_positions(const Tensor& batch_sizes, int64_t rows, const Shape& padded, bool batch_first) {
  const Tensor positions = Tensor::empty(Layout::dense({rows}), DType::int64);
  int64_t* next = positions.data<int64_t>();
  for (int64_t step = 0; step < batch_sizes.shape[0]; ++step) {
    for (int64_t sample = 0; sample < batch_sizes.data<int64_t>()[step]; ++sample)
      *next++ = batch_first ? sample * padded[1] + step : step * padded[1] + sample;
  }
  return positions;
}

}  // namespace

struct PackPaddedSequence : ValueShaped<schema::PackPaddedSequence> {
  Tensors compute(const Tensors& in) const override {
    const Shape& padded = in[0].shape;
    const Shape& batch = in[1].shape;
    const char* const layout = batch_first ? "batch, steps" : "steps, batch";
    NBLA_REQUIRE(padded.ndim() >= 2 && batch.ndim() == 1 && padded.slice(0, 2).contains(batch[0]),
                 "padded_sequence must have shape ({}, ...) and lengths (batch,), got {} and {}", layout,
                 padded, batch);
    NBLA_REQUIRE(padded[!batch_first] == batch[0],
                 "padded_sequence {} is read as ({}, ...), but there are {} lengths. Pass batch_first={}",
                 padded, layout, batch[0], batch_first ? "False" : "True");
    const int64_t steps = padded[batch_first];
    const int64_t rows = checked_sum(in[1], steps, "lengths");
    const Tensor batch_sizes = conjugate(in[1], steps);
    const Tensor positions = padded_positions(batch_sizes, rows, padded, batch_first);
    return {take_rows(in[0], 2, positions), batch_sizes.as(DType::int32), positions};
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::output(positions_output); }
  void grad(Grad& g) const override {
    g.add(0, put_rows(g.dy(), g.output(positions_output), {}, g.input_shape(0), 2, false));
  }
};
NBLA_DEFINE_OP(PackPaddedSequence)

struct PadPackedSequence : ValueShaped<schema::PadPackedSequence> {
  Tensors compute(const Tensors& in) const override {
    const Tensor &packed = in[0], &batch_sizes = in[1];
    NBLA_REQUIRE(packed.shape.ndim() >= 1, "packed_sequence must have shape (rows, ...), got {}",
                 packed.shape);
    const int64_t rows = checked_sum(batch_sizes, packed.shape[0], "batch_sizes");
    NBLA_REQUIRE(rows == packed.shape[0], "batch_sizes must add up to the {} rows of packed_sequence, got {}",
                 packed.shape[0], rows);
    const int64_t steps = std::max(batch_sizes.shape[0], total_length);
    const int64_t batch = rows ? *batch_sizes.data<int64_t>() : 0;
    const Shape features = packed.shape.slice(1, packed.shape.ndim());
    const Shape shape = (batch_first ? Shape{batch, steps} : Shape{steps, batch}) + features;
    shape.validate();

    const Tensor padded = Tensor::empty(Layout::dense(shape), DType::float32);
    const Tensor positions = padded_positions(batch_sizes, rows, shape, batch_first);
    const int64_t width = features.count();
    fill(padded, padding_value);
    parallel_for(rows, 2 * width + 2, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        std::copy_n(packed.data() + i * width, width, padded.data() + positions.data<int64_t>()[i] * width);
    });
    return {padded, conjugate(batch_sizes, batch).as(DType::int32), positions};
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::output(positions_output); }
  void grad(Grad& g) const override { g.add(0, take_rows(g.dy(), 2, g.output(positions_output))); }
};
NBLA_DEFINE_OP(PadPackedSequence)

}  // namespace nbla::ops
