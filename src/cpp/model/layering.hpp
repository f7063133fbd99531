// A variant with one node in place of each repeated layer. Layers that differ only in their weights have one
// form, which is a small model of its own, so binding and planning it once serves them all.
#pragma once

#include <optional>

#include "model/graph.hpp"

namespace nbla::model {

// It has no function name, so errors keep that of the function within. It counts as random, since it reads
// more than its inputs: no pass may evaluate it ahead of the run.
extern const OpInfo layer_op;

struct LayerForm {
  // It has one variant. Its inputs have no types yet, and its free sizes are the sizes that it takes from
  // outside.
  ModelGraph graph;
  std::vector<int> exported_terms;  // axes of inner values that are measured outside
};

// Its node reads the form's inputs, and has one argument: the list of the form's free sizes. It gives the
// form's results, and then a value whose shape lists the exported terms.
struct LayerUse {
  int node, form;
  std::vector<int64_t> arrays;  // the model's, for each of the form's
  std::vector<int> reasons;     // the variant's, for each of the form's guards
};

struct Layering {
  Variant variant;  // Whoever binds it gives each layer's node a `layer_op` that can be made.
  std::vector<LayerForm> forms;
  std::vector<LayerUse> layers;
};

// None if the variant repeats no layer. It must read no values into its shapes.
std::optional<Layering> cut_into_layers(const ModelGraph& graph, const Variant& variant);

}  // namespace nbla::model
