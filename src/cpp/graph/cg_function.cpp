#include "graph/cg_function.hpp"

#include <atomic>
#include <mutex>

#include "graph/devices.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/seed.hpp"
#include "ops/base/wide.hpp"

namespace nbla {

using namespace graph;

namespace {

std::atomic<uint64_t> setups{0};

// Threads that build or drop graphs over the same parameters change the same lists of uses.
std::mutex uses_mutex;

// Letting go of a variable may destroy its function, which lets go of its inputs, and so on. A list of what
// is waiting keeps that from recursing as deep as the graph.
void release(CgVariablePtr variable) {
  thread_local std::vector<CgVariablePtr>* waiting = nullptr;
  if (variable.use_count() != 1) return;
  if (waiting) return waiting->push_back(std::move(variable));
  std::vector<CgVariablePtr> list;
  waiting = &list;
  variable = nullptr;
  while (!list.empty()) {
    variable = std::move(list.back());
    list.pop_back();
    variable = nullptr;
  }
  waiting = nullptr;
}

}  // namespace

Variables CgFunction::connect(OpPtr op, const Variables& inputs, const NodeOptions& options) {
  return blaming(op->info().function_name, [&] {
    const auto node = std::make_shared<CgFunction>(std::move(op), inputs, options);
    node->refresh();
    const int total = node->output_count();
    NBLA_REQUIRE(options.outputs <= total, "n_outputs must be at most {}, got {}", total, options.outputs);
    if (options.outputs > 0) node->visible_outputs_ = options.outputs;
    node->bind_targets(options.targets);
    Variables outputs;
    for (int i = 0; i < (options.derived ? total : node->visible_outputs_); ++i) {
      outputs.emplace_back(node->output(i))->set_recompute(options.recompute);
    }
    return outputs;
  });
}

CgFunctionPtr CgFunction::detached(OpPtr op, const Variables& inputs, const Variables& outputs,
                                   ContextPtr context) {
  return blaming(op->info().function_name, [&] {
    const auto node =
        std::make_shared<CgFunction>(std::move(op), inputs, NodeOptions{.context = std::move(context)});
    node->refresh();
    NBLA_REQUIRE(outputs.size() >= 1 && outputs.size() <= node->output_count(),
                 "expected 1 to {} outputs, got {}", node->output_count(), outputs.size());
    for (int i = 0; i < outputs.size(); ++i) {
      NBLA_REQUIRE(outputs[i], "outputs[{}] must be a Variable, got None", i);
      outputs[i]->variable()->reset_shape(node->output_slot(i)->shape(), true);
      node->outputs_[i].slot = outputs[i]->variable();
    }
    node->visible_outputs_ = outputs.size();
    return node;
  });
}

bool CgFunction::take_over(const CgFunction& earlier) {
  own_stream_ = earlier.own_stream_;
  if (owns_key_ && earlier.owns_key_) {
    uses_.back().variable->variable()->data()->assign(
        earlier.uses_.back().variable->variable()->data()->read());
  }
  const auto data = [](const CgFunction& node, int i) -> NdArray& { return *node.output_slot(i)->data(); };
  if (earlier.output_count() != output_count() || data(earlier, 0).buffer() != data(*this, 0).buffer())
    return false;
  for (int i = visible_outputs_; i < output_count(); ++i) {
    NdArray& saved = data(earlier, i);
    if (saved.buffer()->holds_nothing() || saved.shape() != data(*this, i).shape()) return false;
    data(*this, i).assign(saved.read());
  }
  return true;
}

CgFunction::CgFunction(OpPtr op, Variables inputs, const NodeOptions& options)
    : op_(std::move(op)),
      context_(options.context),
      target_{device_for(*context_), context_->is_half()},
      derived_(options.derived) {
  const OpInfo& info = op_->info();
  owns_key_ = info.random && !derived_;
  if (owns_key_) {
    inputs.resize(std::max<int64_t>(inputs.size(), info.inputs.size() - 1));
    inputs.push_back(std::make_shared<CgVariable>(std::make_shared<Variable>(Shape{2})));
    if (const int64_t seed = seed_of(*op_); seed != -1) own_stream_.emplace(seed);
  }
  if (inputs.size() < std::ssize(info.inputs) && !info.inputs.back().variadic)
    inputs.resize(info.inputs.size());
  check_inputs(inputs);
  uses_.resize(inputs.size());
  const std::lock_guard lock(uses_mutex);
  for (int i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    Use*& first = inputs[i]->first_use_;
    uses_[i] = {std::move(inputs[i]), this, nullptr, first};
    if (first) first->previous = &uses_[i];
    first = &uses_[i];
  }
}

CgFunction::~CgFunction() {
  std::unique_lock lock(uses_mutex);
  for (Use& use : uses_) {
    if (!use.variable) continue;
    (use.previous ? use.previous->next : use.variable->first_use_) = use.next;
    if (use.next) use.next->previous = use.previous;
  }
  lock.unlock();
  for (Use& use : uses_) release(std::move(use.variable));
}

void CgFunction::check_inputs(const Variables& inputs) const {
  const OpInfo& info = op_->info();
  const bool variadic = !info.inputs.empty() && info.inputs.back().variadic;
  NBLA_REQUIRE(variadic || inputs.size() <= std::ssize(info.inputs), "expected at most {} inputs, got {}",
               info.inputs.size() - owns_key_, inputs.size() - owns_key_);
  NBLA_REQUIRE(inputs.size() >= std::ssize(info.inputs) || opaque(), "expected at least {} input, got {}",
               info.inputs.size(), inputs.size());
  for (int i = 0; i < inputs.size(); ++i) {
    if (inputs[i] || info.input(i).optional) continue;
    fail(Exception::Kind::type, "{} must be a Variable or an NdArray, got None", info.input(i).name);
  }
}

const OpaqueOp* CgFunction::opaque() const {
  return op_->kind() == Op::Kind::opaque ? static_cast<const OpaqueOp*>(op_.get()) : nullptr;
}

void CgFunction::set_active_inputs(const Flags& active) {
  NBLA_REQUIRE(op_->info().class_name == std::string_view("AddN") ||
                   op_->info().class_name == std::string_view("MulN"),
               "set_active_input_mask: only AddN and MulN can do without inputs, not {}", op_->label());
  NBLA_REQUIRE(active.size() == input_count() && active.contains(true),
               "set_active_input_mask: mask must have {} entries and one of them true, got {} entries",
               input_count(), active.size());
  inactive_.clear();
  for (const bool is_active : active) inactive_.push_back(!is_active);
  setup();
}

CgVariablePtr CgFunction::output(int index) {
  Output& output = outputs_[index];
  if (output.variable) return output.variable->shared_from_this();
  auto variable = std::make_shared<CgVariable>(output.slot);
  variable->parent_ = shared_from_this();
  variable->output_index_ = index;
  output.variable = variable.get();
  return variable;
}

OpaqueOp::Slots CgFunction::input_slots() const {
  OpaqueOp::Slots slots;
  for (const Use& use : uses_) slots.push_back(use.variable->variable());
  return slots;
}

OpaqueOp::Slots CgFunction::output_slots() const {
  OpaqueOp::Slots slots;
  for (const Output& output : outputs_) slots.push_back(output.slot);
  return slots;
}

void CgFunction::refresh() {
  need_grad_ = false;
  rank_ = 0;
  for (int i = 0; i < input_count(); ++i) {
    if (!input(i)) continue;
    need_grad_ |= input(i)->need_grad();
    rank_ = std::max(rank_, input(i)->rank());
  }
  const bool shared = setup_number_ == 0 ? op_->shares_data() : is_alias();
  if (setup_number_ == 0 || shapes_changed()) blaming(op_->info().function_name, [&] { setup(); });
  if (shared) share_input_buffer();
}

bool CgFunction::shapes_changed() const {
  for (int i = 0; i < input_count(); ++i) {
    if (input(i) && input(i)->shape() != input_types_[i].shape()) return true;
  }
  for (int i = 0; i < output_count(); ++i) {
    if (output_slot(i)->shape() != output_types_[i].shape()) return true;
  }
  return false;
}

void CgFunction::setup() {
  // A gradient rule builds sizes into its ops, such as the divisor of a mean.
  for (int i = 0; i < input_count() && derived_ && setup_number_ != 0; ++i) {
    NBLA_REQUIRE(!input(i) || input(i)->shape() == input_types_[i].shape(),
                 "a shape has changed from {} to {} since nn.grad made this function. Call nn.grad again.",
                 input_types_[i].shape(), input(i)->shape());
  }
  Values types;
  for (int i = 0; i < input_count(); ++i) {
    const CgVariable* x = input(i);
    if (!x) {
      types.emplace_back();
      continue;
    }
    // Shapes and gradients are the same whether or not wide values pass through.
    const bool is_float32 = !derived_ && converts_unless_wide(*op_, i);
    const DType own = is_float32 ? DType::float32 : x->variable()->data()->dtype();
    types.push_back(placeholder({x->shape(), input_dtype(i).value_or(own)}));
  }
  if (const OpaqueOp* host_op = opaque()) {
    while (output_count() < host_op->output_count())
      outputs_.push_back({std::make_shared<Variable>(Shape{})});
    host_op->setup(input_slots(), output_slots());
    Types outputs;
    for (const Output& output : outputs_) outputs.push_back({output.slot->shape()});
    set_output_shapes(outputs);
  } else if (op_->kind() == Op::Kind::value_shaped) {
    compute_shaped();
  } else {
    set_output_shapes(checked_infer(*op_, types));
  }
  input_types_ = std::move(types);
}

void CgFunction::set_output_shapes(const Types& types) {
  NBLA_REQUIRE(outputs_.empty() || types.size() == output_count(),
               "the inputs' new shapes would change the number of outputs from {} to {}", output_count(),
               types.size());
  for (int i = 0; i < types.size(); ++i) {
    if (i < output_count())
      output_slot(i)->reset_shape(types[i].shape, true);
    else
      outputs_.push_back({std::make_shared<Variable>(types[i].shape)});
  }
  if (setup_number_ == 0) visible_outputs_ = op_->visible_outputs(types.size());
  output_types_ = placeholders(types);
  known_reads_.reset();
  setup_number_ = ++setups;
}

void CgFunction::compute_shaped() {
  if (target_.device) note_fallback(*op_, *target_.device);
  ValueShapedOp::Tensors inputs;
  for (int i = 0; i < input_count(); ++i) {
    const NdArray* x = input(i) ? input(i)->variable()->data().get() : nullptr;
    inputs.push_back(x ? x->read(input_dtype(i).value_or(dtype_read(*op_, i, x->dtype()))).contiguous()
                       : Tensor());
  }
  ValueShapedOp::Tensors results = static_cast<const ValueShapedOp&>(*op_).compute(inputs);
  for (Tensor& result : results) {
    if (target_.half && result.dtype == DType::float32) result = result.as(DType::float16);
  }
  Types types;
  for (const Tensor& result : results) types.push_back({result.shape, result.dtype});
  set_output_shapes(types);
  for (int i = 0; i < results.size(); ++i) output_slot(i)->data()->assign(results[i]);
}

void CgFunction::share_input_buffer() {
  const NdArray& source = *input(0)->variable()->data();
  Variable& output = *output_slot(0);
  if (is_alias() && output.data()->buffer() == source.buffer() && !source.is_window()) return;
  output.set_data(source.view(output.shape()));
  alias_ = output.data();
}

void CgFunction::bind_targets(const std::vector<NdArrayPtr>& targets) {
  NBLA_REQUIRE(std::ssize(targets) <= output_count(), "outputs may hold at most {} arrays, got {}",
               output_count(), targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    if (!targets[i]) continue;
    Variable& output = *output_slot(i);
    NBLA_REQUIRE(targets[i]->shape().count() == output.shape().count(),
                 "outputs[{}] must have the size of the result {}, got {}", i, output.shape(),
                 targets[i]->shape());
    output.set_data(targets[i]->view(output.shape()));
  }
}

std::optional<DType> CgFunction::input_dtype(int index) const {
  const OpInfo& info = op_->info();
  const Role role = info.input(index).role;
  if (role == Role::index) return DType::int64;
  if (role == Role::any && (derived_ || info.keeps_dtype || op_->shares_data())) return std::nullopt;
  if (!derived_ && converts_unless_wide(*op_, index)) return std::nullopt;
  return DType::float32;
}

Values CgFunction::evaluate(Values inputs) const {
  Values outputs = emit_function(op_, std::move(inputs));
  for (int i = 0; i < visible_outputs_ && target_.half && !op_->info().keeps_dtype; ++i) {
    if (outputs[i].dtype() == DType::float32) outputs[i] = cast(outputs[i], DType::float16);
  }
  return outputs;
}

void CgFunction::draw() {
  if (!owns_key_) return;
  const RandomKey key = (own_stream_ ? *own_stream_ : shared_random_stream()).next();
  *uses_.back().variable->variable()->data()->overwrite(DType::int64).data<RandomKey>() = key;
}

Flags CgFunction::wanted_gradients() const {
  Flags wanted;
  for (int i = 0; i < input_count(); ++i) {
    wanted.push_back(input(i) && input(i)->need_grad() && op_->info().differentiable(i));
  }
  return wanted;
}

Reads CgFunction::reads(const Flags& wanted) const {
  if (!wanted.contains(true)) return {};
  if (!known_reads_ || known_reads_->wanted != wanted)
    known_reads_ = {wanted, op_->grad_reads({input_types_, wanted})};
  return known_reads_->reads;
}

}  // namespace nbla
