// The steps that a product in 8-bit integers is made of. What passes between them is opaque, and typed
// float32.
#pragma once

#include "exec/plan/passes/products.hpp"
#include "kernels/int8.hpp"

namespace nbla::exec::plan {

// How a matrix product or a convolution reads its weights.
struct WeightAxes {
  // None for other products, for a batch of matrices, and for a convolution in groups.
  static std::optional<WeightAxes> of(const Op& product, const Shape& weights);

  kernels::Int8Shape sizes(const Shape& weights) const;

  int columns, depth;
  int first_tap;  // the axes from here on are a window's
};

// How activations are rounded, and weights packed to match: see kernels/int8.hpp and kernels/spans.hpp.
enum class Int8Form { groups, spans };
// The faster one on this processor.
Int8Form int8_form(bool allows_spans);

// Whether integers are the faster way. The number of rows or images has no say, so that a sample's result
// does not depend on its batch.
bool int8_pays(const Op& product, const Shape& weights, const Shape& result, Int8Form form);

// Whether it reads floats, and rounds their patches itself. Its weights are then packed by
// `pack_for_patches`.
bool multiplies_patches(const Op& product, const Shape& weights, Int8Form form);

// Weights that are a view of DequantizeGroups.
struct GroupedWeights {
  Shape source;  // of the levels
  int axis;      // of their groups
  Layout view;

  // Whether each sum runs through the groups from their start to their end.
  bool sums_along_groups(const WeightAxes& axes) const;
};

// `factors` is null, or has a further scale for each column.
Value pack_int8(const GroupedWeights& weights, const WeightAxes& axes, Int8Form form, const Value& levels,
                const Value& scales, const Value& factors);
Value pack_for_patches(const Value& filters, const Value& factors);
Value quantize_rows(const Value& x, int channel_axis, Int8Form form, int terms);
// `inputs` are those of a FinishedProduct, with the results of those two for the data and the weights. With
// `adds_levels`, the addend is in spans too.
Value multiply_in_int8(const FinishedProduct& product, const Shape& weights, Int8Form form,
                       const Values& inputs, bool adds_levels);
// Lets products in spans do the `quantize_rows` of their results, and store floats only if those are read. No
// bit changes.
void fuse_quantizing(Program& program);

bool is_int8_product(const Op& op);
Precision precision_of(const Op& op);

}  // namespace nbla::exec::plan
