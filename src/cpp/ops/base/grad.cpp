#include "ops/base/grad.hpp"

#include "core/error.hpp"
#include "ops/base/expressions.hpp"

namespace nbla::ops {

Grad::Grad(GradQuery query, Values outputs, Reads reads, Values output_gradients)
    : GradQuery(std::move(query)),
      outputs_(std::move(outputs)),
      reads_(reads),
      output_gradients_(std::move(output_gradients)),
      results_(inputs.size()) {}

const Value& Grad::input(int index) const {
  NBLA_REQUIRE(reads_.has_input(index) || !inputs[index], "the gradient reads input {} without declaring it",
               index);
  return inputs[index];
}

const Value& Grad::output(int index) const {
  NBLA_REQUIRE(reads_.has_output(index), "the gradient reads output {} without declaring it", index);
  return outputs_[index];
}

Value Grad::dy(int output) const {
  return has_dy(output) ? output_gradients_[output] : constant(output_shape(output), 0);
}

void Grad::add(int input, const Value& gradient) {
  if (wants(input)) accumulate(results_[input], sum_to(gradient, input_shape(input)));
}

}  // namespace nbla::ops
