// What a gradient rule is given.
#pragma once

#include "ops/base/value.hpp"

namespace nbla::ops {

// A set of an op's inputs and outputs. The last bit of each mask stands for all from there on.
struct Reads {
  uint64_t inputs = 0, outputs = 0;

  static constexpr uint64_t bit(int index) { return uint64_t{1} << std::min(index, 63); }
  static constexpr Reads input(int index) { return {bit(index), 0}; }
  static constexpr Reads output(int index) { return {0, bit(index)}; }
  static constexpr Reads all_inputs() { return {~uint64_t{0}, 0}; }

  bool has_input(int index) const { return inputs & bit(index); }
  bool has_output(int index) const { return outputs & bit(index); }
  friend constexpr Reads operator|(Reads a, Reads b) { return {a.inputs | b.inputs, a.outputs | b.outputs}; }
};

using Flags = SmallVector<bool, 8>;

// Which gradients are asked for.
struct GradQuery {
  Values inputs;  // for their types; absent inputs are null
  Flags wanted;

  bool wants(int input) const { return input < wanted.size() && wanted[input]; }
  Reads if_wanted(int input, Reads reads) const { return wants(input) ? reads : Reads{}; }
};

class Grad : public GradQuery {
 public:
  // `reads` says which of `inputs` and `outputs` have values; the rest are placeholders.
  Grad(GradQuery query, Values outputs, Reads reads, Values output_gradients);

  // Only what `grad_reads` declared. An absent input is null.
  const Value& input(int index) const;
  const Value& output(int index = 0) const;

  const Shape& input_shape(int index) const { return inputs[index].shape(); }
  const Shape& output_shape(int index = 0) const { return outputs_[index].shape(); }
  int output_count() const { return outputs_.size(); }

  // The gradient of an output: zeros if nothing flowed into it.
  Value dy(int output = 0) const;
  bool has_dy(int output) const { return static_cast<bool>(output_gradients_[output]); }

  // Adds to an input's gradient, summing over the axes along which that input was broadcast.
  void add(int input, const Value& gradient);

  // One for each input; null where nothing was added.
  Values& results() { return results_; }

 private:
  Values outputs_;
  Reads reads_;
  Values output_gradients_;
  Values results_;
};

}  // namespace nbla::ops
