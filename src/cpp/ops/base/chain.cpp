#include "ops/base/chain.hpp"

#include "ops/base/chain_runner.hpp"
#include "ops/base/chain_shortcuts.hpp"
#include "ops/base/checks.hpp"

namespace nbla::ops {
namespace {

// Of the largest inputs, one that is not in logical order wins, so that channels-last spreads.
AxisOrder leading_order(const Arrangement& arrangement, int ndim) {
  AxisOrder best = iota(ndim);
  int64_t most = 0;
  for (int i = 0; i < arrangement.input_count(); ++i) {
    const Layout& input = arrangement.input(i);
    if (input.shape.ndim() != ndim) continue;
    int64_t distinct = 1;
    for (int axis = 0; axis < ndim; ++axis) distinct *= input.strides[axis] ? input.shape[axis] : 1;
    if (distinct > most || (distinct == most && std::ranges::is_sorted(best))) best = input.order();
    most = std::max(most, distinct);
  }
  return best;
}

// Whether walking in `order` would jump through the input, so that a blocked transposition is better.
bool runs_across(const Layout& input, const AxisOrder& order) {
  if (input.shape.ndim() != order.size() || input.shape.count() < 1024 || input.is_broadcast()) return false;
  const auto innermost = [&](const AxisOrder& axes) {
    return *std::find_if(std::make_reverse_iterator(axes.end()), std::make_reverse_iterator(axes.begin()),
                         [&](int64_t axis) { return input.shape[axis] > 1; });
  };
  return innermost(order) != innermost(input.order());
}

class JoinedChain final : public ChainOp {
 public:
  JoinedChain(Chain plain, std::vector<OpPtr> parts)
      : plain_(std::move(plain)), chain_(plain_), parts_(std::move(parts)) {
    take_shortcuts(chain_);
  }

  const OpInfo& info() const override { return description; }
  const Chain& chain() const override { return chain_; }
  const Chain& plain_chain() const override { return plain_; }
  const std::vector<OpPtr>& parts() const { return parts_; }

  static constexpr InputInfo any_number[] = {{.name = "x", .variadic = true}};
  static constexpr OpInfo description{.class_name = "Chain",
                                      .function_name = "chain",
                                      .inputs = any_number,
                                      .outputs = OpInfo::variadic,
                                      .internal = true};

 private:
  Chain plain_, chain_;
  std::vector<OpPtr> parts_;  // they own the formulas' arguments
};

// Collects the ops of `in_one_pass`.
class ChainRecorder final : public Builder {
 public:
  explicit ChainRecorder(Builder& outer) : outer_(outer) {}

  Values apply(const OpPtr& op, const Values& inputs) override {
    if (!dynamic_cast<const ChainOp*>(op.get())) {  // a constant, or a view of something from outside
      const Scope scope(outer_);
      return outer_.apply(op, inputs);
    }
    const Values outputs = placeholders(checked_infer(*op, inputs));
    const ChainJoiner::Names input_names = names(inputs);
    joiner_.append(op, input_names, names(outputs));
    for (const Value& output : outputs) pending_.push_back(output.node());
    return outputs;
  }

  Values run(Values results) {
    Values wanted, inputs;
    for (const Value& result : results) {
      if (pending_.contains(result.node())) wanted.push_back(result);
    }
    if (wanted.empty()) return results;
    for (const int name : joiner_.inputs()) inputs.push_back(known_[name]);
    const Values computed = emit_all(joiner_.finish(names(wanted)), inputs);
    const Value* next = computed.begin();
    for (Value& result : results) {
      if (pending_.contains(result.node())) result = *next++;
    }
    return results;
  }

 private:
  ChainJoiner::Names names(const Values& values) {
    ChainJoiner::Names result;
    for (const Value& value : values) {
      const auto found = std::ranges::find(known_, value.node(), &Value::node);
      result.push_back(static_cast<int>(found - known_.begin()));
      if (found == known_.end()) known_.push_back(value);
    }
    return result;
  }

  Builder& outer_;
  ChainJoiner joiner_;
  SmallVector<Value, 16> known_;
  SmallVector<const ValueNode*, 16> pending_;
};

}  // namespace

bool Chain::reduces() const {
  return std::ranges::any_of(outputs,
                             [](const Output& output) { return output.reduction != Reduction::none; });
}

Chain reduction_chain(Reduction reduction, IntList axes) {
  return {.inputs = 1, .instructions = {}, .outputs = {{0, reduction}}, .reduced_axes = std::move(axes)};
}

Types ChainOp::infer(const Values& in) const {
  Shape shape = in[0].shape();
  for (int i = 1; i < in.size(); ++i) {
    NBLA_REQUIRE(broadcast_into(shape, in[i].shape()),
                 "{} {} and {} {} must have equal sizes on each axis, or size 1 to broadcast",
                 info().input(0).name, in[0].shape(), info().input(i).name, in[i].shape());
  }
  if (chain().reduces()) check_sorted_axes(shape, chain().reduced_axes);
  Types types;
  for (const Chain::Output& output : chain().outputs) {
    types.push_back({shape});
    if (output.reduction == Reduction::none) continue;
    for (const int64_t axis : chain().reduced_axes) types.back().shape[axis] = 1;
  }
  return types;
}

void ChainOp::arrange(Arrangement& arrangement) const {
  bool contiguous = true;
  for (int i = 0; i < arrangement.input_count(); ++i) contiguous &= arrangement.input(i).is_contiguous();
  if (contiguous) return;
  const AxisOrder order = leading_order(arrangement, arrangement.output_shape(0).ndim());
  for (int i = 0; i < arrangement.input_count(); ++i) {
    runs_across(arrangement.input(i), order) ? arrangement.require(i, order) : arrangement.accept_any(i);
  }
  for (int i = 0; i < arrangement.output_count(); ++i) arrangement.produce(i, order);
}

int64_t ChainOp::workspace(const Call& call) const {
  return chain().reduces() ? chain_workspace(chain(), call) : 0;
}

void ChainOp::run(const Call& call) const { run_chain(chain(), call); }

bool ChainOp::can_overwrite(int input, int output) const {
  const Chain& steps = chain();
  const int writer = steps.outputs[output].value - steps.inputs;
  if (writer < 0 || steps.outputs[output].reduction != Reduction::none) return false;
  if (const auto& sums = steps.centered_sums; sums && (input == sums->x || input == sums->center))
    return false;
  for (int i = writer + 1; i < steps.instructions.size(); ++i) {
    if (steps.instructions[i].operands.contains(input)) return false;
  }
  // A plain copy of an input is stored before any instruction runs.
  return std::ranges::none_of(steps.outputs, [&](const Chain::Output& other) {
    return other.value == input && other.reduction != Reduction::none;
  });
}

void ChainJoiner::append(const OpPtr& op, const Names& inputs, const Names& outputs) {
  for (const int name : inputs) {
    if (!produced_.contains(name) && !inputs_.contains(name)) inputs_.push_back(name);
  }
  produced_.append(outputs);
  parts_.push_back({op, inputs, outputs});
}

OpPtr ChainJoiner::finish(const Names& outputs) const {
  Chain joined;
  joined.inputs = inputs_.size();
  Names names = inputs_;
  SmallVector<Chain::Output, 16> meanings;
  for (int i = 0; i < inputs_.size(); ++i) meanings.push_back({i});
  const auto meaning = [&](int name) { return meanings[std::ranges::find(names, name) - names.begin()]; };

  std::vector<OpPtr> owners;
  for (const Part& part : parts_) {
    const Chain& chain = static_cast<const ChainOp&>(*part.op).plain_chain();
    Names renumbered;
    for (const int name : part.inputs) renumbered.push_back(meaning(name).value);
    for (Chain::Instruction instruction : chain.instructions) {
      for (int& operand : instruction.operands) operand = renumbered[operand];
      renumbered.push_back(joined.inputs + joined.instructions.size());
      joined.instructions.push_back(std::move(instruction));
    }
    names.append(part.outputs);
    for (const Chain::Output& output : chain.outputs)
      meanings.push_back({renumbered[output.value], output.reduction});
    if (chain.reduces()) joined.reduced_axes = chain.reduced_axes;
    for (OpPtr& owner : parts_of(part.op)) owners.push_back(std::move(owner));
  }
  for (const int name : outputs) joined.outputs.push_back(meaning(name));
  return std::make_shared<JoinedChain>(std::move(joined), std::move(owners));
}

std::vector<OpPtr> parts_of(const OpPtr& op) {
  return &op->info() == &JoinedChain::description ? static_cast<const JoinedChain&>(*op).parts()
                                                  : std::vector{op};
}

Values in_one_pass(FunctionRef<Values()> body) {
  if (!Builder::current().eager()) return body();
  ChainRecorder recorder(Builder::current());
  Values results;
  {
    const Builder::Scope scope(recorder);
    results = body();
  }
  return recorder.run(std::move(results));
}

}  // namespace nbla::ops
