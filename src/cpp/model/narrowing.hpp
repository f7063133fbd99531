// Rounds the weights of a model graph. Each becomes nodes that widen it again, and the planner does the rest.
#pragma once

#include "core/precision.hpp"
#include "model/graph.hpp"

namespace nbla::model {

// An array that only products, convolutions and embeddings read, and that may be rounded.
struct RoundableWeight {
  static constexpr int no_axis = -1;

  int64_t array;
  int64_t elements;
  int axis;      // of int8's groups, if it is long enough for them
  uint64_t key;  // the same for this weight in any capture of the model
  Precision precision = Precision::float32;
};

std::vector<RoundableWeight> roundable_weights(const ModelGraph& graph, std::span<const Tensor> arrays);

// Gives each weight its precision. With `stores`, the arrays themselves become narrow, as for a file.
// Otherwise they stay, and are rounded when they are packed. The results are the same.
// With `keeps_groups`, products in int8 have the same arithmetic on every processor.
void round_weights(ModelGraph& graph, std::vector<Tensor>& arrays, std::span<const RoundableWeight> weights,
                   bool stores, bool keeps_groups);

// A node that reads weights, in the precision that it gets them.
struct WeightedNode {
  const char* function;
  Shape weights;
  Precision precision;
};
std::vector<WeightedNode> weighted_nodes(const Variant& variant);

}  // namespace nbla::model
