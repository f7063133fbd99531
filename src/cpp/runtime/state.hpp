// State is an output that extends an input along a free axis, such as a decoder's KV cache. It is kept dense
// with that axis outermost, so its strides do not depend on its capacity, and to extend it is to write past
// its end. What an array holds is never written again: an array that is extended a second time is copied.
#pragma once

#include "model/segments.hpp"

namespace nbla::model {

// Smaller state is copied at each run, which takes a few microseconds, and given out contiguous.
constexpr int64_t least_growing_state = 64 << 10;

struct State {
  int input, axis;
  int result;  // among the values that leave its segment
  DType dtype;

  // The order of the axes in memory. The plan reads the input so, and gives the result transposed to it.
  AxisOrder order(int ndim) const;
  // Memory for the output, of `bytes`, that starts with the input's elements. Only the holder may write the
  // rest. If `past` is the whole of an earlier output, this is that output's memory wherever it can be.
  Storage extend(const View& past, int64_t bytes) const;
  // The plan's result as the model's output.
  Tensor output_from(const Tensor& result) const;
};

// The inputs that an output of some variant extends.
std::vector<bool> extended_inputs(const ModelGraph& graph);
// The states of each segment. No input is in two of one segment.
std::vector<std::vector<State>> states_of(const ModelGraph& graph, const Variant& variant,
                                          const Segmentation& segmentation);

// Whether other outputs of `State::extend` may start at this address too. Nobody may then write there.
bool is_growing_state(const void* address);

}  // namespace nbla::model
