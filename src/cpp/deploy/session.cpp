#include "deploy/session.hpp"

#include <cmath>

#include "core/copy.hpp"
#include "core/loop_nest.hpp"
#include "core/random_stream.hpp"
#include "deploy/constants.hpp"
#include "exec/eager.hpp"

namespace nbla::deploy {
namespace {

namespace plan = exec::plan;

// So many batch sizes keep their plans.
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

const Value& value_of(Operand operand, const std::vector<Values>& outputs) {
  NBLA_REQUIRE(operand.output < outputs[operand.node].size(),
               "the model reads an output that its node lacks");
  return outputs[operand.node][operand.output];
}

Values operands_of(const Node& node, const std::vector<Values>& outputs) {
  Values values;
  for (const Operand input : node.inputs) values.push_back(input ? value_of(input, outputs) : Value());
  return values;
}

// Turns a graph into a program for the planner. Nodes whose shapes follow from values are left for later.
class Lowering final : public Builder {
 public:
  struct Late {
    int node;
    OpPtr op;
  };

  Lowering(const ModelFile& file, const Graph& graph, int64_t batch_size)
      : file_(file), batch_size_(batch_size), values_(graph.nodes.size()), is_late_(graph.nodes.size()) {
    const Scope scope(*this);
    program.stages.emplace_back();
    for (const Port& port : file.description().inputs)
      inputs_.push_back(load({port.shape_at(batch_size), port.dtype}, false));
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      recorder_.model.owner = graph.nodes[i].op->function_name;
      blaming(recorder_.model.owner, [&] { lower(graph.nodes[i], i); });
    }
    for (const Operand result : graph.results) hand_over(result);
  }

  Values apply(const OpPtr& op, const Values& inputs) override { return recorder_.record(op, inputs); }

  plan::Program program;
  std::vector<int64_t> seeds;                    // of the keys, whose slots follow those of the inputs
  std::vector<std::function<Tensor()>> weights;  // by slot
  std::vector<Operand> handed_over;              // the program's results
  std::vector<Late> late;

 private:
  Value load(const TensorType& type, bool steady) {
    type.shape.validate();
    const int slot = static_cast<int>(steady ? weights.size() : inputs_.size() + seeds.size());
    const int value = program.add_value(type);
    program.stages[0].loads.push_back(
        {.value = value, .type = type, .place = {slot}, .order = iota(type.shape.ndim()), .steady = steady});
    return recorder_.value(value);
  }

  Value load_array(const Arguments& arguments) {
    const int64_t index = std::get<int64_t>(arguments[0]);
    const Shape shape = std::get<IntList>(arguments[1]);
    const DType dtype = dtype_numbered(arguments[2]);
    const TensorType& stored = file_.description().arrays[index].type;
    Shape stretched = shape;
    NBLA_REQUIRE(broadcast_into(stretched, stored.shape) && stretched == shape, "shape {} cannot become {}",
                 stored.shape, shape);
    const Value value = load({shape, dtype}, true);
    weights.push_back([&file = file_, index, shape, dtype] {
      const Tensor array = file.read_array(index).as(dtype);
      return array.with(array.broadcast_to(shape)).contiguous();
    });
    return value;
  }

  void lower(const Node& node, int number) {
    const Arguments arguments = node.arguments_at(batch_size_);
    Values& outputs = values_[number];
    if (node.op == &input_op) return outputs.push_back(inputs_[std::get<int64_t>(arguments[0])]);
    if (node.op == &array_op) return outputs.push_back(load_array(arguments));
    if (node.op == &ramp_op) {
      const Ramp ramp = Ramp::from(arguments);
      outputs.push_back(load(ramp.type, true));
      return weights.push_back([ramp] { return ramp.values(); });
    }
    if (node.op == &key_op) {
      outputs.push_back(load({{2}, DType::int64}, false));
      return seeds.push_back(std::get<int64_t>(arguments[0]));
    }
    const OpPtr op = make_op(*node.op, arguments);
    NBLA_REQUIRE(op->kind() != Op::Kind::opaque,
                 "it runs outside the library, so no compiled model can use it");
    is_late_[number] = op->kind() == Op::Kind::value_shaped ||
                       std::ranges::any_of(node.inputs, [&](Operand x) { return x && is_late_[x.node]; });
    if (!is_late_[number]) {
      outputs = emit_all(op, operands_of(node, values_));
      return;
    }
    late.push_back({number, op});
    for (const Operand input : node.inputs) hand_over(input);
  }

  void hand_over(Operand operand) {
    if (!operand || is_late_[operand.node]) return;
    const int value = plan::StepRecorder::id(value_of(operand, values_));
    program.stages[0].writes.push_back({plan::Write::Kind::store, {plan::none}, value});
    handed_over.push_back(operand);
  }

  const ModelFile& file_;
  int64_t batch_size_;
  plan::StepRecorder recorder_{program, program.steps};
  Values inputs_;
  std::vector<Values> values_;  // of each node
  std::vector<bool> is_late_;
};

}  // namespace

// The model at one batch size.
class Session::Instance {
 public:
  Instance(const ModelFile& file, int64_t size, plan::WeightPool& pool)
      : Instance(file, size, pool, {file, file.description().graph_for(size), size}) {}

  void run(char* arena, std::vector<View>& results) {
    plan.run(arena);
    if (!late_.empty()) return interpret_rest(results);
    for (int i = 0; i < std::ssize(results); ++i) results[i] = plan.result(i);
  }

  const int64_t batch_size;
  const Isa isa = active_isa();
  const std::vector<int64_t> seeds;
  plan::FrozenPlan plan;

 private:
  Instance(const ModelFile& file, int64_t size, plan::WeightPool& pool, Lowering&& lowered)
      : batch_size(size),
        seeds(std::move(lowered.seeds)),
        plan(
            std::move(lowered.program), static_cast<int>(file.description().inputs.size() + seeds.size()),
            {.isa = isa}, [&](int slot) { return lowered.weights[slot](); }, pool),
        graph_(file.description().graph_for(size)),
        handed_over_(std::move(lowered.handed_over)),
        late_(std::move(lowered.late)) {}

  void interpret_rest(std::vector<View>& results) {
    exec::EagerBuilder eager;
    const Builder::Scope scope(eager);
    std::vector<Values> values(graph_.nodes.size());
    for (int i = 0; i < std::ssize(handed_over_); ++i) {
      const auto [node, output] = handed_over_[i];
      values[node].resize(std::max(values[node].size(), output + 1));
      values[node][output] = exec::to_value(plan.result(i));
    }
    for (const auto& [node, op] : late_) {
      values[node] = blaming(op->info().function_name,
                             [&] { return apply_now(op, operands_of(graph_.nodes[node], values)); });
    }
    late_results_.clear();
    for (int i = 0; i < std::ssize(results); ++i)
      results[i] =
          late_results_.emplace_back(exec::to_tensor(value_of(graph_.results[i], values)).contiguous());
  }

  const Graph& graph_;
  const std::vector<Operand> handed_over_;
  const std::vector<Lowering::Late> late_;
  std::vector<Tensor> late_results_;
};

Session::Session(const std::string& path, const std::string& name) : file_(path, name) {}
Session::Session(const char* bytes, size_t size) : file_({bytes, size}) {}
Session::~Session() = default;

int64_t Session::batch_size_of(std::span<const View> inputs) const {
  const std::vector<Port>& ports = description().inputs;
  if (inputs.size() != ports.size())
    fail(Exception::Kind::value, "the model takes {} inputs, got {}", ports.size(), inputs.size());
  const Port* decisive = nullptr;
  int64_t size = description().least_batch_size();
  for (size_t i = 0; i < ports.size(); ++i) {
    const Shape &wanted = ports[i].shape, &given = inputs[i].shape;
    const auto batch_axis = std::ranges::find(wanted, Port::batch) - wanted.begin();
    if (!decisive && given.ndim() == wanted.ndim() && batch_axis < wanted.ndim()) {
      decisive = &ports[i];
      size = given[batch_axis];
    }
    if (size >= 1 && ports[i].fits(given, size)) continue;
    std::string remark = size >= 1 ? "" : "; N must be at least 1";
    if (decisive && decisive != &ports[i] && batch_axis < wanted.ndim())
      remark = core::format("; the input '{}' has N = {}", decisive->name, size);
    fail(Exception::Kind::value, "the input '{}' must be {}, got shape {}{}", ports[i].name, ports[i], given,
         remark);
  }
  return size;
}

Session::Instance& Session::instance_for(int64_t batch_size) {
  const auto found = std::ranges::find_if(instances_, [&](const auto& instance) {
    return instance->batch_size == batch_size && instance->isa == active_isa();
  });
  if (found != instances_.end()) {
    instances_.splice(instances_.begin(), instances_, found);
    return *instances_.front();
  }
  if (instances_.size() == most_instances) instances_.pop_back();
  instances_.push_front(std::make_unique<Instance>(file_, batch_size, weights_));
  weights_.drop_unused();
  clear_memory_cache();  // It is full of the originals of packed weights, which no run will want.
  return *instances_.front();
}

Session::Memory Session::memory_for(int64_t batch_size) {
  const plan::FrozenPlan& plan = instance_for(batch_size).plan;
  return {weights_.bytes(), plan.arena_bytes() + plan.own_bytes()};
}

const std::vector<View>& Session::run(std::span<const View> inputs) {
  Instance& instance = instance_for(batch_size_of(inputs));
  const int input_count = static_cast<int>(inputs.size());
  for (int i = 0; i < input_count; ++i) {
    require_exact(inputs[i], description().inputs[i]);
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
    const Port& port = description().outputs[i];
    const View& result = results_[i];
    NBLA_REQUIRE(result.dtype == port.dtype && port.fits(result.shape, instance.batch_size),
                 "the output '{}' should be {}, but came out as {} {}", port.name, port, result.dtype,
                 result.shape);
  }
  return results_;
}

}  // namespace nbla::deploy
