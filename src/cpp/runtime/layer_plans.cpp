#include "runtime/layer_plans.hpp"

#include "exec/plan/plan_cache.hpp"
#include "runtime/lowering.hpp"

namespace nbla::model {
namespace {

namespace plan = exec::plan;

// The model's plans hold those of their layers. These few are for the sizes that a new plan shares with the
// last.
constexpr plan::CacheLimits limits_of_form{.most_plans = 4};

using Orders = SmallVector<AxisOrder, 4>;

// A form, planned for inputs of some types and layouts.
struct PlannedForm {
  Orders input_orders;
  plan::FrozenCalls calls;
  std::vector<ConstantSource> weights;  // by slot, with the form's numbers of arrays
  std::string weights_key;              // equal for plans that derive the same from a layer's arrays
};

// A form, bound to inputs of some types.
struct BoundForm {
  Types inputs, results;
  Sizes sizes;
  Value exported = {};
  std::unique_ptr<Lowering> lowered = nullptr;  // until it has been planned
  std::vector<std::shared_ptr<PlannedForm>> plans = {};
};

}  // namespace

class LayerPlans::Form {
 public:
  explicit Form(LayerForm form) : form_(std::move(form)) {}

  std::shared_ptr<BoundForm> bind(const Values& inputs, const IntList& sizes) {
    plan::Fingerprint key;
    key.add(static_cast<int64_t>(active_isa()));
    for (const int64_t size : sizes) key.add(size);
    for (const Value& input : inputs) key.add(input.type());
    if (const std::shared_ptr<BoundForm>* known = cache_.find(key.bytes())) return *known;

    const auto bound = std::make_shared<BoundForm>(BoundForm{{}, {}, {sizes.begin(), sizes.end()}});
    for (const Value& input : inputs) bound->inputs.push_back(input.type());
    bound->lowered = lower(*bound);
    const plan::Program& program = bound->lowered->program;
    for (const plan::Write& write : program.stages[0].writes)
      bound->results.push_back(program.types[write.value]);
    Shape exported;
    for (const int term : form_.exported_terms) exported.push_back(truncated(binding_.number_of(term)));
    bound->exported = placeholder({exported});
    return cache_.insert(key.bytes(), bound);
  }

  // Adds the bytes of a new plan to `new_bytes`.
  std::shared_ptr<PlannedForm> plan_for(BoundForm& bound, const Orders& orders, int64_t& new_bytes) {
    for (const std::shared_ptr<PlannedForm>& known : bound.plans) {
      if (known->input_orders == orders) return known;
    }
    const std::unique_ptr<Lowering> lowered = bound.lowered ? std::move(bound.lowered) : lower(bound);
    for (plan::Load& load : lowered->program.stages[0].loads) {
      if (!load.steady) load.order = orders[load.place.slot];
    }
    const auto planned = std::make_shared<PlannedForm>(PlannedForm{orders,
                                                                   {std::move(lowered->program),
                                                                    orders.size(),
                                                                    {.isa = active_isa()},
                                                                    plan::FrozenCalls::Results::dense},
                                                                   std::move(lowered->weights),
                                                                   {}});
    planned->weights_key = planned->calls.key_of_weights([&](int slot, plan::Fingerprint& print) {
      print.add(planned->weights[slot].op == &ramp_op);
      print.add(planned->weights[slot].arguments);
    });
    new_bytes += planned->calls.own_bytes() + 2 * std::ssize(planned->weights_key);
    return bound.plans.emplace_back(planned);
  }

 private:
  std::unique_ptr<Lowering> lower(const BoundForm& bound) {
    for (int i = 0; i < bound.inputs.size(); ++i)
      form_.graph.inputs[i] = {{}, bound.inputs[i].dtype, bound.inputs[i].shape};
    return std::make_unique<Lowering>(form_.graph, binding_, segment_, bound.sizes);
  }

  LayerForm form_;
  const Segment segment_ = std::move(Segmentation(form_.graph.variants[0]).segments[0]);
  Binding binding_{form_.graph.variants[0]};
  plan::PlanCache<std::string, std::shared_ptr<BoundForm>> cache_{limits_of_form};
};

// The op of a layer's node.
struct LayerPlans::Layer : OpInfo {
  Layer(LayerPlans& plans, Form& own_form, LayerUse own_use)
      : OpInfo(layer_op), owner(plans), form(own_form), use(std::move(own_use)) {}

  // True if they are other weights than those of its last plan.
  bool fetch_weights(const PlannedForm& planned) {
    if (weights && !planned.weights_key.empty() && planned.weights_key == weights_key) return false;
    const auto source = [&](int slot) {
      ConstantSource constant = planned.weights[slot];
      if (constant.op == &array_op)
        constant.arguments[0] = use.arrays[std::get<int64_t>(constant.arguments[0])];
      return constant;
    };
    weights = std::make_shared<const plan::FrozenWeights>(planned.calls.fetch_weights(
        {[&](int slot, plan::Fingerprint& print) { source(slot).identify(owner.model_, print); },
         [&](int slot) { return source(slot).values(owner.model_); }}));
    weights_key = planned.weights_key;
    return true;
  }

  LayerPlans& owner;
  Form& form;
  const LayerUse use;
  std::shared_ptr<const plan::FrozenWeights> weights;
  std::string weights_key;
};

// The step of a layer. It is planned when the layouts of its inputs are known, and gets its weights last.
class LayerPlans::LayerKernel final : public KernelOp, public std::enable_shared_from_this<LayerKernel> {
 public:
  LayerKernel(Layer& own_layer, std::shared_ptr<BoundForm> bound)
      : layer(own_layer), bound_(std::move(bound)) {}

  const OpInfo& info() const override { return layer_op; }
  Types infer(const Values&) const override { return bound_->results; }

  void arrange(Arrangement& arrangement) const override {
    Orders orders;
    for (int i = 0; i < arrangement.input_count(); ++i)
      arrangement.require(i, orders.emplace_back(arrangement.input(i).order()));
    planned = layer.form.plan_for(*bound_, orders, layer.owner.new_plan_bytes_);
    for (int i = 0; i < arrangement.output_count(); ++i)
      arrangement.produce(i, planned->calls.order_of_result(i));
    layer.owner.unfinished_.push_back(weak_from_this());
  }

  int64_t workspace(const Call&) const override { return planned->calls.arena_bytes(); }

  void run(const Call& call) const override {
    plan::FrozenCalls& calls = planned->calls;
    calls.set_weights(*weights);
    for (int i = 0; i < call.in.size(); ++i) calls.set_input(i, call.in[i].bytes());
    calls.run(call.workspace, [&](int result) -> const View& { return call.out[result]; });
  }

  Layer& layer;
  mutable std::shared_ptr<PlannedForm> planned;
  mutable std::shared_ptr<const plan::FrozenWeights> weights;

 private:
  const std::shared_ptr<BoundForm> bound_;
};

class LayerPlans::LayerOp final : public CompositeOp {
 public:
  static OpPtr make(const OpInfo& info, const Arguments& arguments) {
    return std::make_shared<LayerOp>(const_cast<Layer&>(static_cast<const Layer&>(info)),
                                     std::get<IntList>(arguments[0]));
  }

  LayerOp(Layer& layer, IntList sizes) : layer_(layer), sizes_(std::move(sizes)) {}

  const OpInfo& info() const override { return layer_; }

  Values expand(const Values& in) const override try {
    const std::shared_ptr<BoundForm> bound = layer_.form.bind(in, sizes_);
    Values outputs = Builder::current().apply(std::make_shared<LayerKernel>(layer_, bound), in);
    outputs.push_back(bound->exported);
    return outputs;
  } catch (const FailedGuard& guard) {
    throw FailedGuard{layer_.use.reasons[guard.reason]};
  }

 private:
  Layer& layer_;
  const IntList sizes_;
};

std::unique_ptr<LayerPlans> LayerPlans::of(const CompiledModel& model, const Variant& variant) {
  if (model.graph().free_sizes.empty() || Segmentation(variant).reads_values()) return nullptr;
  std::optional<Layering> layering = cut_into_layers(model.graph(), variant);
  return layering ? std::make_unique<LayerPlans>(model, std::move(*layering)) : nullptr;
}

LayerPlans::LayerPlans(const CompiledModel& model, Layering layering)
    : model_(model), variant_(std::move(layering.variant)) {
  for (LayerForm& form : layering.forms) forms_.push_back(std::make_unique<Form>(std::move(form)));
  for (LayerUse& use : layering.layers) {
    Form& form = *forms_[use.form];
    Layer& layer = *layers_.emplace_back(std::make_unique<Layer>(*this, form, std::move(use)));
    layer.make = LayerOp::make;
    variant_.nodes[layer.use.node].op = &layer;
  }
}

LayerPlans::~LayerPlans() = default;

// The largest weights, such as an embedding, are outside the layers, and so are packed before these.
plan::FrozenPlan::Usage LayerPlans::finish_plan() {
  plan::FrozenPlan::Usage usage{.plan = std::exchange(new_plan_bytes_, 0)};
  bool has_other_weights = false;
  for (const std::weak_ptr<const LayerKernel>& entry : std::exchange(unfinished_, {})) {
    const std::shared_ptr<const LayerKernel> kernel = entry.lock();
    if (!kernel) continue;  // Making its plan was interrupted.
    if (kernel->layer.fetch_weights(*kernel->planned)) {
      has_other_weights = true;
      usage.new_weights += kernel->layer.weights->new_bytes;
    }
    kernel->weights = kernel->layer.weights;
  }
  if (has_other_weights) {
    plan::FrozenWeights all;
    for (const std::unique_ptr<Layer>& layer : layers_) {
      if (layer->weights) std::ranges::copy(layer->weights->tensors, std::back_inserter(all.tensors));
    }
    weight_bytes_ = all.bytes();
  }
  usage.weights = weight_bytes_;
  return usage;
}

}  // namespace nbla::model
