#include "runtime/session.hpp"

#include <cmath>
#include <numeric>

#include "core/copy.hpp"
#include "core/loop_nest.hpp"
#include "core/random_stream.hpp"
#include "ops/base/wide.hpp"
#include "runtime/layer_plans.hpp"
#include "runtime/lowering.hpp"

namespace nbla::model {
namespace {

namespace plan = exec::plan;

// Each segment has the usual room. A deep model has large plans, and memory enough not to notice them.
plan::CacheLimits limits_for(const std::vector<int64_t>& weights_of_segments) {
  const plan::CacheLimits usual;
  const size_t segments = weights_of_segments.size();
  const int64_t weights = std::reduce(weights_of_segments.begin(), weights_of_segments.end());
  return {usual.least_plans * segments, usual.most_plans * segments, std::max(usual.most_bytes, weights / 8)};
}

// After so many runs, an arena that is freed between them starts again from what the next run needs.
constexpr uint64_t runs_per_arena = 64;

// An integer input must get its values as they are: a wrapped or truncated one would be a silent misread.
void require_exact(const View& values, const Port& port) {
  if (values.dtype == port.dtype || is_floating(port.dtype) || values.shape.count() == 0) return;
  const auto [least, most] = visit_dtype(port.dtype, []<class T>(T) -> std::pair<long double, long double> {
    if constexpr (std::is_integral_v<T>)
      return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    return {};
  });
  const Layout* const layouts[] = {&values};
  const LoopNest nest(values.shape, values.order(), layouts, 1);
  visit_dtype(values.dtype, [&]<class T>(T) {
    int64_t offset = 0;
    LoopNest::Cursor cursor(nest, 0, &offset);
    for (int64_t left = nest.count(); left > 0; --left, cursor.advance()) {
      const auto value = convert<long double>(values.data<T>()[offset]);
      if (value >= least && value <= most && value == std::trunc(value)) continue;
      fail(Exception::Kind::value, "the input '{}' takes {}, which cannot hold the value {}", port.name,
           port.dtype, static_cast<double>(value));
    }
  });
}

void run_value_shaped(const ValueShapedNode& shaped, const Binding& binding, std::span<Tensor> carried) {
  const Node& node = binding.variant().nodes[shaped.node];
  blaming(node.op->function_name, [&] {
    const OpPtr op = make_op(*node.op, binding.arguments_of(node));
    ValueShapedOp::Tensors inputs;
    for (const int slot : shaped.input_slots) {
      const Tensor x = slot == ValueShapedNode::absent ? Tensor() : carried[slot];
      const Role role = moves_input(*op, inputs.size()) ? Role::any : op->info().input(inputs.size()).role;
      const DType dtype = role == Role::any ? x.dtype : role == Role::index ? DType::int64 : DType::float32;
      inputs.push_back(x ? x.as(dtype).contiguous() : x);
    }
    const ValueShapedOp::Tensors outputs = static_cast<const ValueShapedOp&>(*op).compute(inputs);
    for (const auto [operand, slot] : shaped.outputs) {
      NBLA_REQUIRE(operand.output < outputs.size(), "the model reads an output that its node lacks");
      carried[slot] = outputs[operand.output].contiguous();
    }
  });
}

// The storage, among those of the tensors, in which an address lies; or none.
Storage storage_at(const void* address, std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(tensor.base);
    if (tensor && offset < tensor.storage.bytes()) return tensor.storage;
  }
  return {};
}

}  // namespace

struct Session::PreparedVariant : Segmentation {
  PreparedVariant(const Variant& whole, std::unique_ptr<LayerPlans> own_layers)
      : Segmentation(own_layers ? own_layers->variant() : whole),
        layers(std::move(own_layers)),
        binding(layers ? layers->variant() : whole),
        states(segments.size()) {}

  const std::unique_ptr<LayerPlans> layers;  // null unless it has been cut into layers
  Binding binding;
  std::vector<std::vector<State>> states;  // of each segment
};

// A segment, planned for the shapes and numbers that enter it.
class Session::Instance {
 public:
  Instance(const CompiledModel& model, const PlanKey& own_key, Lowering&& lowered)
      : key(own_key),
        plan(std::move(lowered.program), lowered.first_key_slot + static_cast<int>(lowered.seeds.size()),
             {.isa = active_isa()},
             {[&](int slot, plan::Fingerprint& print) { lowered.weights[slot].identify(model, print); },
              [&](int slot) { return lowered.weights[slot].values(model); }}),
        first_key_slot_(lowered.first_key_slot),
        seeds_(std::move(lowered.seeds)),
        keys_(seeds_.size()) {}

  int variant() const { return static_cast<int>(key[0]); }
  int segment() const { return static_cast<int>(key[1]); }

  // An op with a seed draws what it would in a graph of variables.
  void draw_keys(uint64_t run) {
    for (int i = 0; i < std::ssize(seeds_); ++i) {
      keys_[i] =
          seeds_[i] == -1 ? shared_random_stream().next() : RandomKey{static_cast<uint64_t>(seeds_[i]), run};
      plan.set_input(first_key_slot_ + i, &keys_[i]);
    }
  }

  const PlanKey key;
  plan::FrozenPlan plan;
  std::vector<Number> leaving_numbers;  // of the segment's leaving terms

 private:
  const int first_key_slot_;
  const std::vector<int64_t> seeds_;
  std::vector<RandomKey> keys_;
};

Session::Session(std::shared_ptr<const CompiledModel> model)
    : model_(std::move(model)), variants_(graph().variants.size()) {}
Session::Session(const std::string& path, const std::string& name)
    : Session(std::make_shared<CompiledModel>(ModelFile(path, name))) {}
Session::Session(const char* bytes, size_t size)
    : Session(std::make_shared<CompiledModel>(ModelFile(std::string_view(bytes, size)))) {}
Session::~Session() = default;

Session::PreparedVariant& Session::prepared(int variant) {
  std::unique_ptr<PreparedVariant>& own = variants_[variant];
  if (own) return *own;
  const Variant& whole = graph().variants[variant];
  own = std::make_unique<PreparedVariant>(whole, LayerPlans::of(*model_, whole));
  if (!pasts_.empty()) own->states = states_of(graph(), whole, *own);
  return *own;
}

void Session::grow_state_in_place() {
  NBLA_REQUIRE(std::ranges::all_of(variants_, std::logical_not()),
               "state can be set to grow in place only before the model's first run");
  is_extended_ = extended_inputs(graph());
  pasts_.resize(is_extended_.size());
}

size_t Session::HashOfPlanKey::operator()(const PlanKey& key) const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
}

void Session::make_key(int variant, int index) {
  key_.assign({variant, index, static_cast<int64_t>(active_isa())});
  if (index == 0) return void(key_.insert(key_.end(), sizes_.begin(), sizes_.end()));
  const Segment& segment = prepared(variant).segments[index];
  for (const int input : segment.inputs) {
    for (const int64_t size : graph().inputs[input].shape) {
      if (Port::is_free(size)) key_.push_back(sizes_[Port::index_of(size)]);
    }
  }
  for (const CarriedValue& entering : segment.entering) {
    const Tensor& value = carried_[entering.slot];
    key_.insert(key_.end(), {static_cast<int64_t>(value.dtype), value.shape.ndim()});
    key_.insert(key_.end(), value.shape.begin(), value.shape.end());
  }
  for (const int term : segment.entering_terms) {
    const Number number = prepared(variant).binding.number_of(term);
    key_.push_back(static_cast<int64_t>(number.index()));
    key_.push_back(std::visit([](auto value) { return std::bit_cast<int64_t>(value); }, number));
  }
}

Session::Instance* Session::find_instance(int variant, int segment) {
  make_key(variant, segment);
  const std::unique_ptr<Instance>* const found = instances_.find(key_);
  return found ? found->get() : nullptr;
}

// The first segment of a variant that has taken these sizes before.
Session::Instance* Session::find_first_instance() {
  for (int variant = 0; variant < std::ssize(variants_); ++variant) {
    if (Instance* known = find_instance(variant, 0)) return known;
  }
  return nullptr;
}

Session::Instance& Session::add_instance(std::unique_ptr<Instance> instance) {
  // The weights of a segment's first plan are the model's. Those that a later one adds are for its sizes.
  const plan::FrozenPlan::Usage& usage = instance->plan.usage();
  const bool is_first = instance->segment() == std::ssize(weight_bytes_);
  if (is_first) weight_bytes_.push_back(usage.weights);
  instances_.limits = limits_for(weight_bytes_);
  const int64_t bytes = usage.plan + (is_first ? 0 : usage.new_weights);
  Instance& added = *instances_.insert(key_, std::move(instance), bytes);
  // Packing has filled the allocator's cache with blocks that no run will want.
  const int64_t weights = is_first ? usage.weights : std::reduce(weight_bytes_.begin(), weight_bytes_.end());
  if (usage.new_weights > weights / 2) clear_memory_cache();
  return added;
}

// Null if the segment refuses what enters it.
Session::Instance* Session::instance_for(int variant, int index, Refusals& refusals) {
  if (Instance* known = find_instance(variant, index)) return known;
  const Segment& segment = prepared(variant).segments[index];
  Binding& binding = prepared(variant).binding;
  std::optional<Lowering> lowered;
  const auto lower = [&] {
    lowered.emplace(graph(), binding, segment, sizes_, carried_, prepared(variant).states[index]);
  };
  if (!refusals.passes(binding.variant(), index > 0, lower)) return nullptr;
  auto instance = std::make_unique<Instance>(*model_, key_, std::move(*lowered));
  if (LayerPlans* layers = prepared(variant).layers.get()) instance->plan.add_usage(layers->finish_plan());
  for (const int term : segment.leaving_terms) instance->leaving_numbers.push_back(binding.number_of(term));
  return &add_instance(std::move(instance));
}

// The first segment of some variant that takes `sizes_`.
Session::Instance& Session::first_instance() {
  if (Instance* known = find_first_instance()) return *known;
  Refusals refusals(graph(), sizes_);
  for (int variant = 0; variant < std::ssize(variants_); ++variant) {
    if (Instance* instance = instance_for(variant, 0, refusals)) return *instance;
  }
  refusals.raise();
}

// Also sets `sizes_`.
bool Session::fits(std::span<const View> inputs) { return graph().try_to_find_sizes(inputs, sizes_); }

bool Session::has_plan_for(std::span<const View> inputs) { return fits(inputs) && find_first_instance(); }

bool Session::try_to_plan(std::span<const View> inputs) {
  if (!fits(inputs)) return false;
  try {
    first_instance();
    return true;
  } catch (const Exception& error) {
    if (error.kind() != Exception::Kind::value) throw;
    return false;
  }
}

Session::Memory Session::memory_for(const Sizes& sizes) {
  sizes_ = sizes;
  const Instance& first = first_instance();
  return {first.plan.usage().weights, first.plan.usage().working, !prepared(first.variant()).reads_values()};
}

// An input is read where it is, unless it must be converted or this run would overwrite it.
const void* Session::elements_of_input(int index, const View& given) {
  const DType dtype = graph().inputs[index].dtype;
  const bool is_aligned = reinterpret_cast<uintptr_t>(given.bytes()) % size_of(given.dtype) == 0;
  if (given.dtype == dtype && given.is_contiguous() && is_aligned && given.bytes() &&
      !storage_at(given.bytes(), carried_)) {
    return given.bytes();
  }
  Storage& room = input_copies_[index];
  plan::reserve(room, given.shape.count() * size_of(dtype));
  copy(given, View(Layout::dense(given.shape), dtype, room.memory()));
  return room.memory();
}

void Session::take_inputs(std::span<const View> inputs, const Instance& first) {
  const bool is_whole = prepared(first.variant()).segments.size() == 1;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    require_exact(inputs[i], graph().inputs[i]);
    if (is_extended_[i]) {
      static_cast<View&>(pasts_[i]) = inputs[i];
      pasts_[i].storage = storage_at(inputs[i].bytes(), carried_);  // so that the run leaves it as it is
    } else if (!is_whole || first.plan.reads_input(i)) {
      input_elements_[i] = elements_of_input(i, inputs[i]);
    }
  }
}

// A state's result is given memory that starts with its input, so the plan writes only what is new.
void Session::run_plan(Instance& instance) {
  const PreparedVariant& variant = prepared(instance.variant());
  const Segment& segment = variant.segments[instance.segment()];
  const std::vector<State>& states = variant.states[instance.segment()];
  for (const int input : segment.inputs) {
    if (!is_extended_[input])
      instance.plan.set_input(input, input_elements_[input]);
    else if (std::ranges::count(states, input, &State::input) == 0)
      instance.plan.set_input(input, elements_of_input(input, pasts_[input]));
  }
  try {
    memory_.results.resize(segment.leaving.size());
    for (const State& state : states) {
      const Shape& shape = instance.plan.result_shape(state.result);
      Tensor& result = memory_.results[state.result];
      result = {Layout::dense(shape), state.dtype,
                state.extend(pasts_[state.input], TensorType{shape, state.dtype}.bytes())};
      instance.plan.set_input(state.input, result.base);
    }
    instance.plan.run(memory_);
  } catch (...) {
    for (const State& state : states) memory_.results[state.result] = {};  // No other result may go there.
    throw;
  }
  for (size_t i = 0; i < segment.leaving.size(); ++i) carried_[segment.leaving[i].slot] = memory_.results[i];
  for (const State& state : states) memory_.results[state.result] = {};
  for (const State& state : states) {
    Tensor& output = carried_[segment.leaving[state.result].slot];
    output = state.output_from(output);
  }
}

void Session::run_segment(Instance& instance) {
  PreparedVariant& variant = prepared(instance.variant());
  const Segment& segment = variant.segments[instance.segment()];
  int next_slot = static_cast<int>(graph().inputs.size());
  for (const CarriedValue& entering : segment.entering)
    instance.plan.set_input(next_slot++, carried_[entering.slot].bytes());
  instance.draw_keys(runs_);
  run_plan(instance);

  if (variant.reads_values()) memory_.results.clear();  // so that releasing a slot frees its memory
  for (size_t i = 0; i < segment.leaving_terms.size(); ++i)
    variant.binding.set_number(segment.leaving_terms[i], instance.leaving_numbers[i]);
  for (const ValueShapedNode& node : segment.value_shaped) run_value_shaped(node, variant.binding, carried_);
  for (const auto [term, slot] : segment.observed) variant.binding.observe(term, carried_[slot]);
  for (const int slot : segment.released_slots) carried_[slot] = {};
}

// False if a segment refuses what enters it.
bool Session::run_variant(int variant, Refusals& refusals) {
  carried_.clear();
  carried_.resize(prepared(variant).slot_count);
  for (int segment = 0; segment < std::ssize(prepared(variant).segments); ++segment) {
    Instance* const instance = instance_for(variant, segment, refusals);
    if (!instance) return false;
    run_segment(*instance);
  }
  return true;
}

void Session::check_results() {
  for (size_t i = 0; i < results_.size(); ++i) {
    const Port& port = graph().outputs[i];
    const View& result = results_[i] = carried_[i];
    NBLA_REQUIRE(result.dtype == port.dtype && port.fits(result.shape, sizes_),
                 "the output '{}' should be {}, but came out as {} {}", port.name, graph().describe(port),
                 result.dtype, result.shape);
  }
}

const std::vector<View>& Session::run(std::span<const View> inputs) {
  graph().find_sizes(inputs, sizes_);
  const Instance& first = first_instance();
  take_inputs(inputs, first);
  if (!memory_.arena && last_arena_bytes_ > 0) memory_.arena = Storage(last_arena_bytes_);
  // A variant that takes the sizes may still refuse the values, and then the others get their turn.
  Refusals refusals(graph(), sizes_);
  for (int start = first.variant(), tried = 0; !run_variant((start + tried) % variants_.size(), refusals);) {
    if (++tried == std::ssize(variants_)) refusals.raise();
  }
  ++runs_;
  for (Tensor& past : pasts_) past.storage = {};
  check_results();
  return results_;
}

std::vector<Tensor> Session::take_results() {
  std::vector<Tensor> results = std::exchange(carried_, {});
  results.resize(results_.size());
  last_arena_bytes_ = memory_.arena && runs_ % runs_per_arena != 0 ? memory_.arena.bytes() : 0;
  memory_ = {};
  std::ranges::fill(input_copies_, Storage());
  for (Tensor& result : results) {
    if (result.storage.shared()) result = result.copy(iota(result.shape.ndim()), result.dtype);
  }
  return results;
}

}  // namespace nbla::model
