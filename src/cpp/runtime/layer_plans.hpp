// Makes a new size cheap for a model that repeats its layers. Each layer is one step of the model's plan, and
// that step runs a plan of its own. Layers of one form share it, and it is made again only when the shapes or
// sizes that enter the layer change: for a decoder's next token, that is one attention block in all.
#pragma once

#include "exec/plan/frozen.hpp"
#include "model/layering.hpp"
#include "runtime/compiled_model.hpp"

namespace nbla::model {

// For one thread at a time. It must outlive the runs of the plans that are made from its variant.
class LayerPlans {
 public:
  // Null if the variant has one size only, reads values into its shapes, or repeats no layer.
  static std::unique_ptr<LayerPlans> of(const CompiledModel& model, const Variant& variant);

  LayerPlans(const CompiledModel& model, Layering layering);
  ~LayerPlans();

  // It computes what the whole variant does.
  const Variant& variant() const { return variant_; }

  // Must follow each plan that is made from the variant. Gives its layers their weights, and says what they
  // add to the plan's usage.
  exec::plan::FrozenPlan::Usage finish_plan();

 private:
  class Form;
  struct Layer;
  class LayerOp;
  class LayerKernel;

  const CompiledModel& model_;
  Variant variant_;
  std::vector<std::unique_ptr<Form>> forms_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::vector<std::weak_ptr<const LayerKernel>> unfinished_;
  int64_t new_plan_bytes_ = 0;  // since the last plan was finished
  int64_t weight_bytes_ = 0;    // of all layers, as they were last given them
};

}  // namespace nbla::model
