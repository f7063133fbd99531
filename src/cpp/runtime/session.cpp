#include "runtime/session.hpp"

#include <cmath>

#include "core/copy.hpp"
#include "core/loop_nest.hpp"
#include "core/random_stream.hpp"
#include "exec/eager.hpp"
#include "model/binding.hpp"
#include "model/constants.hpp"

namespace nbla::model {
namespace {

namespace plan = exec::plan;

// So many sets of sizes keep their plans.
constexpr size_t most_instances = 8;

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

Values apply_now(const OpPtr& op, const Values& inputs) {
  if (op->kind() != Op::Kind::value_shaped) return emit_all(op, inputs);
  ValueShapedOp::Tensors tensors;
  for (int i = 0; i < inputs.size(); ++i) {
    const Role role = op->info().input(i).role;
    const DType dtype = role == Role::any     ? inputs[i].dtype()
                        : role == Role::index ? DType::int64
                                              : DType::float32;
    tensors.push_back(inputs[i] ? exec::to_tensor(inputs[i]).as(dtype).contiguous() : Tensor());
  }
  Values outputs;
  for (Tensor& result : static_cast<const ValueShapedOp&>(*op).compute(tensors))
    outputs.push_back(exec::to_value(std::move(result)));
  return outputs;
}

// The values of an array or a ramp.
Tensor constant_of(const ModelFile& file, const OpInfo& op, const Arguments& arguments) {
  if (&op == &ramp_op) return Ramp::from(arguments).values();
  const auto [shape, dtype] = source_type(op, arguments, {}, file.graph().arrays);
  const Tensor array = file.read_array(std::get<int64_t>(arguments[0])).as(dtype);
  return array.with(array.broadcast_to(shape)).contiguous();
}

// Turns a variant into a program for the planner. Nodes whose shapes follow from values are left for later.
class Lowering final : public Builder {
 public:
  Lowering(const ModelFile& file, const Variant& variant, const Sizes& sizes)
      : binding(variant, sizes), file_(file) {
    const Scope scope(*this);
    program.stages.emplace_back();
    for (const Port& port : file.graph().inputs)
      inputs_.push_back(load({port.shape_at(sizes), port.dtype}, false));
    binding.emit_early_nodes(
        [&](const OpInfo& op, const Arguments& arguments) { return source(op, arguments); });
    for (int i = 0; i < std::ssize(variant.nodes); ++i) {
      has_late_nodes |= binding.is_late(i);
      if (binding.is_late(i))
        std::ranges::for_each(variant.nodes[i].inputs, [&](Operand x) { hand_over(x); });
    }
    for (const Operand result : variant.results) hand_over(result);
    binding.forget_values();
  }

  Values apply(const OpPtr& op, const Values& inputs) override {
    recorder_.model.owner = op->info().function_name;
    return recorder_.record(op, inputs);
  }

  Binding binding;
  plan::Program program;
  std::vector<int64_t> seeds;                    // of the keys, whose slots follow those of the inputs
  std::vector<std::function<Tensor()>> weights;  // by slot
  std::vector<Operand> handed_over;              // the program's results
  bool has_late_nodes = false;

 private:
  Value load(const TensorType& type, bool steady) {
    type.shape.validate();
    const int slot = static_cast<int>(steady ? weights.size() : inputs_.size() + seeds.size());
    const int value = program.add_value(type);
    program.stages[0].loads.push_back(
        {.value = value, .type = type, .place = {slot}, .order = iota(type.shape.ndim()), .steady = steady});
    return recorder_.value(value);
  }

  Value source(const OpInfo& op, const Arguments& arguments) {
    if (&op == &input_op) return inputs_[std::get<int64_t>(arguments[0])];
    const Value value = load(source_type(op, arguments, {}, file_.graph().arrays), &op != &key_op);
    if (&op == &key_op)
      seeds.push_back(std::get<int64_t>(arguments[0]));
    else
      weights.push_back([&file = file_, &op, arguments] { return constant_of(file, op, arguments); });
    return value;
  }

  void hand_over(Operand operand) {
    if (!operand || binding.is_late(operand.node)) return;
    const int value = plan::StepRecorder::id(binding.value_of(operand));
    program.stages[0].writes.push_back({plan::Write::Kind::store, {plan::none}, value});
    handed_over.push_back(operand);
  }

  const ModelFile& file_;
  plan::StepRecorder recorder_{program, program.steps};
  Values inputs_;
};

}  // namespace

// The model at one set of sizes.
class Session::Instance {
 public:
  Instance(const ModelFile& file, const Sizes& own_sizes, plan::WeightPool& pool, Lowering&& lowered)
      : sizes(own_sizes),
        seeds(std::move(lowered.seeds)),
        plan(
            std::move(lowered.program), static_cast<int>(file.graph().inputs.size() + seeds.size()),
            {.isa = isa}, [&](int slot) { return lowered.weights[slot](); }, pool),
        file_(file),
        handed_over_(std::move(lowered.handed_over)) {
    if (lowered.has_late_nodes) unfinished_ = std::move(lowered.binding);
  }

  void run(char* arena, std::vector<View>& results) {
    plan.run(arena);
    if (unfinished_) return interpret_rest(*unfinished_, results);
    for (int i = 0; i < std::ssize(results); ++i) results[i] = plan.result(i);
  }

  const Sizes sizes;
  const Isa isa = active_isa();
  const std::vector<int64_t> seeds;
  plan::FrozenPlan plan;

 private:
  void interpret_rest(Binding binding, std::vector<View>& results) {
    exec::EagerBuilder eager;
    const Builder::Scope scope(eager);
    for (int i = 0; i < std::ssize(handed_over_); ++i)
      binding.replace(handed_over_[i], exec::to_value(plan.result(i)));
    const auto constant = [&](const OpInfo& op, const Arguments& arguments) {
      return exec::to_value(constant_of(file_, op, arguments));
    };
    try {
      binding.run_late_nodes(constant, [](const OpPtr& op, const Values& in) { return apply_now(op, in); });
    } catch (const FailedGuard& guard) {
      fail(Exception::Kind::value, "the model cannot take these values: {}",
           binding.variant().reasons[guard.reason]);
    }
    late_results_.clear();
    for (int i = 0; i < std::ssize(results); ++i) {
      const Tensor result = exec::to_tensor(binding.value_of(binding.variant().results[i]));
      results[i] = late_results_.emplace_back(result.contiguous());
    }
  }

  const ModelFile& file_;
  const std::vector<Operand> handed_over_;
  std::optional<Binding> unfinished_;  // if there are late nodes
  std::vector<Tensor> late_results_;
};

Session::Session(const std::string& path, const std::string& name) : file_(path, name) {}
Session::Session(const char* bytes, size_t size) : file_({bytes, size}) {}
Session::~Session() = default;

Session::Instance& Session::instance_for(const Sizes& sizes) {
  const auto found = std::ranges::find_if(instances_, [&](const auto& instance) {
    return instance->sizes == sizes && instance->isa == active_isa();
  });
  if (found != instances_.end()) {
    instances_.splice(instances_.begin(), instances_, found);
    return *instances_.front();
  }
  std::optional<Lowering> lowered;
  bind_some_variant(graph(), sizes, [&](const Variant& variant) { lowered.emplace(file_, variant, sizes); });
  if (instances_.size() == most_instances) instances_.pop_back();
  instances_.push_front(std::make_unique<Instance>(file_, sizes, weights_, std::move(*lowered)));
  weights_.drop_unused();
  clear_memory_cache();  // It is full of the originals of packed weights, which no run will want.
  return *instances_.front();
}

Session::Memory Session::memory_for(const Sizes& sizes) {
  const plan::FrozenPlan& plan = instance_for(sizes).plan;
  return {weights_.bytes(), plan.arena_bytes() + plan.own_bytes()};
}

const std::vector<View>& Session::run(std::span<const View> inputs) {
  graph().find_sizes(inputs, sizes_);
  Instance& instance = instance_for(sizes_);
  const int input_count = static_cast<int>(inputs.size());
  for (int i = 0; i < input_count; ++i) {
    require_exact(inputs[i], graph().inputs[i]);
    if (const Tensor& target = instance.plan.input(i)) copy(inputs[i], target);
  }
  // An op with a seed draws what it would in a graph of variables.
  for (int i = 0; i < std::ssize(instance.seeds); ++i) {
    const RandomKey key = instance.seeds[i] == -1
                              ? shared_random_stream().next()
                              : RandomKey{static_cast<uint64_t>(instance.seeds[i]), runs_};
    if (const Tensor& target = instance.plan.input(input_count + i)) *target.data<RandomKey>() = key;
  }
  ++runs_;
  if (!arena_ || std::cmp_less(arena_.bytes(), instance.plan.arena_bytes())) {
    arena_ = {};
    arena_ = Storage(instance.plan.arena_bytes());
  }
  instance.run(static_cast<char*>(arena_.memory()), results_);
  for (size_t i = 0; i < results_.size(); ++i) {
    const Port& port = graph().outputs[i];
    const View& result = results_[i];
    NBLA_REQUIRE(result.dtype == port.dtype && port.fits(result.shape, instance.sizes),
                 "the output '{}' should be {}, but came out as {} {}", port.name, graph().describe(port),
                 result.dtype, result.shape);
  }
  return results_;
}

}  // namespace nbla::model
