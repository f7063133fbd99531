// The steps that round activations, and that make and read level buffers. A buffer is opaque: a vector, typed
// float32.
#pragma once

#include "exec/plan/program.hpp"
#include "kernels/levels.hpp"

namespace nbla::exec::plan {

Value round_to_grid(const Value& x, const kernels::LevelGrid& grid);
// Null unless the step is one of those.
const kernels::LevelGrid* grid_of(const Step* step);

// How a buffer holds an array, with a row for each position along the other axes.
kernels::LevelBufferLayout level_layout(const Shape& shape, int channel_axis);

// A value that a step gives as a level buffer. Whoever needs its floats reads them from that.
struct ValueInBuffer {
  Value buffer;
  int channel_axis;
  kernels::LevelGrid grid;
};

// The last three have one element each, and are those of a LevelRule.
Value quantize_to_levels(const Value& x, int channel_axis, float highest, const Value& divisor,
                         const Value& zero, const Value& scale);
Value dequantize_levels(const Value& buffer, const Shape& shape, int channel_axis);
Value max_pool_levels(const Value& buffer, const kernels::Conv& window, const Shape& x, const Shape& y);
Value look_up_levels(const Value& buffer, const kernels::LevelBufferLayout& layout,
                     const kernels::LevelTable& table, const kernels::LevelGrid& grid);

// Whether it is one of the last four.
bool uses_level_buffer(const Op& op);

}  // namespace nbla::exec::plan
