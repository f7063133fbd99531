// Finds the layers that a model repeats: the residual blocks of a transformer, or the steps of an unrolled
// recurrence. Any answer would give right results. This one cuts where no fusion is lost.
#pragma once

#include "model/graph.hpp"

namespace nbla::model {

struct LayerSearch {
  static constexpr int outside = -1;

  // The variant reads no values into its shapes.
  explicit LayerSearch(const Variant& variant);

  // Of each node: whether it is the same at every run and size, as weights are. Such a node is in no layer,
  // and is repeated wherever it is read.
  std::vector<bool> is_fixed;
  std::vector<int> layer_of;  // of each node
  // The place of each layer, in order: one of its nodes. No node outside a layer that reads or measures it
  // comes earlier.
  std::vector<int> ends;
};

// The terms that a term reads.
inline std::vector<int64_t> operands_of(const Term& term) {
  if (term.combines()) return {term.first, term.second};
  if (term.operation == Operation::guard) return {term.first};
  return {};
}

}  // namespace nbla::model
