#include "exec/plan/passes/chain_tails.hpp"

namespace nbla::exec::plan {
namespace {

// One block of threads runs a tail.
constexpr int64_t most_tail_elements = 4096;
// A device's kernel can hold a chain of this size.
constexpr int most_tail_inputs = 14, most_tail_instructions = 56;

const Chain* chain_of(const Step& step) {
  const auto* op = dynamic_cast<const ChainOp*>(step.op.get());
  return op ? &op->plain_chain() : nullptr;
}

// A step, and the later ones that have moved up to be its tail.
struct Slot {
  Step step;
  ChainJoiner tail = {};
  Ids tail_outputs = {};
  int tail_instructions = 0;
};

class TailAttachment {
 public:
  explicit TailAttachment(Program& program) : program_(program), slot_of_(program.types.size(), none) {}

  void run() {
    for (const Step& step : program_.steps) {
      int latest = none;
      for (const int input : step.inputs) latest = std::max(latest, input == none ? none : slot_of_[input]);
      if (latest == none || !join(slots_[latest], step)) {
        latest = static_cast<int>(slots_.size());
        slots_.push_back({step});
      }
      for (const int output : step.outputs) slot_of_[output] = latest;
    }
    std::vector<Step> steps;
    for (const Slot& slot : slots_) steps.push_back(slot.tail_outputs.empty() ? slot.step : with_tail(slot));
    program_.steps = std::move(steps);
  }

 private:
  bool join(Slot& slot, const Step& step) const {
    const Chain *head = chain_of(slot.step), *tail = chain_of(step);
    if (!head || !tail || !head->reduces() || tail->reduces() || step.stage != slot.step.stage) return false;
    const Shape& shape = program_.shape(step.outputs[0]);
    const auto has_that_shape = [&](int value) { return program_.shape(value) == shape; };
    const auto is_new = [&](int input) {
      return !slot.tail.inputs().contains(input) && !slot.tail_outputs.contains(input);
    };
    if (shape.count() == 0 || shape.count() > most_tail_elements ||
        std::ranges::none_of(slot.step.outputs, has_that_shape) ||
        !std::ranges::all_of(slot.tail_outputs, has_that_shape) ||
        slot.tail.inputs().size() + std::ranges::count_if(step.inputs, is_new) > most_tail_inputs ||
        slot.tail_instructions + tail->instructions.size() > most_tail_instructions)
      return false;
    slot.tail.append(step.op, step.inputs, step.outputs);
    slot.tail_outputs.append(step.outputs);
    slot.tail_instructions += tail->instructions.size();
    return true;
  }

  Step with_tail(const Slot& slot) const {
    Step fused = slot.step;
    for (const int input : slot.tail.inputs()) {
      if (!slot.step.outputs.contains(input)) fused.inputs.push_back(input);
    }
    fused.outputs.append(slot.tail_outputs);
    Ids all = fused.inputs, operands;
    all.append(fused.outputs);
    const auto first = all.begin() + slot.step.inputs.size();
    for (const int input : slot.tail.inputs())
      operands.push_back(std::find(first, all.end(), input) - all.begin());
    Types types;
    for (const int output : fused.outputs) types.push_back(program_.types[output]);
    fused.op =
        std::make_shared<ChainWithTail>(slot.step.op, slot.tail.finish(slot.tail_outputs), operands, types);
    return fused;
  }

  Program& program_;
  std::vector<Slot> slots_;
  std::vector<int> slot_of_;  // that makes each value
};

}  // namespace

ChainWithTail::ChainWithTail(OpPtr head, OpPtr tail, Ids tail_operands, Types outputs)
    : head_(std::move(head)),
      tail_(std::move(tail)),
      tail_operands_(std::move(tail_operands)),
      outputs_(std::move(outputs)) {}

Call ChainWithTail::head_call(const Call& call) const {
  Call part = call;
  part.in.resize(head().chain().inputs);
  part.present.resize(head().chain().inputs);
  part.out.resize(head().chain().outputs.size());
  return part;
}

Call ChainWithTail::tail_call(const Call& call) const {
  Call part;
  for (const int operand : tail_operands_) {
    part.in.push_back(operand < call.in.size() ? call.in[operand] : call.out[operand - call.in.size()]);
    part.present.push_back(true);
  }
  for (int i = head().chain().outputs.size(); i < call.out.size(); ++i) part.out.push_back(call.out[i]);
  return part;
}

const OpInfo& ChainWithTail::info() const {
  static constexpr InputInfo any_number[] = {{.name = "x", .role = Role::any, .variadic = true}};
  static constexpr OpInfo description{.class_name = "ChainWithTail",
                                      .function_name = "chain_with_tail",
                                      .inputs = any_number,
                                      .outputs = OpInfo::variadic,
                                      .internal = true};
  return description;
}

std::string ChainWithTail::label() const {
  std::string text;
  for (const OpPtr& chain : {head_, tail_}) {
    for (const OpPtr& part : parts_of(chain)) text += (text.empty() ? "" : " + ") + part->label();
  }
  return text;
}

void ChainWithTail::run(const Call& call) const {
  head().run(head_call(call));
  tail().run(tail_call(call));
}

bool ChainWithTail::can_overwrite(int input, int output) const {
  const Chain& chain = head().chain();
  return input < chain.inputs && output < chain.outputs.size() && head().can_overwrite(input, output);
}

void attach_chain_tails(Program& program) { TailAttachment(program).run(); }

}  // namespace nbla::exec::plan
