#include "exec/plan/passes/typed_storage.hpp"

#include "exec/plan/passes/half_roundings.hpp"
#include "exec/plan/passes/narrow_kernels.hpp"
#include "ops/base/chain_storage.hpp"
#include "schema/attention.hpp"
#include "schema/normalization.hpp"

namespace nbla::exec::plan {
namespace {

// Whether a kernel widens that operand from bfloat16 by itself, a piece at a time.
bool reads_bfloat16(const Step& step, int operand) {
  if (match<schema::AttentionGradient>(&step)) return operand < 3;  // queries, keys and values
  if (match<schema::StandardizeRowsGradient>(&step)) return operand == 1;
  return match<schema::StandardizeRows>(&step) && operand == 0;
}

// Makes a program's next list of steps, in which float32 values are read from their twins of 16 bits.
class TwinReader {
 public:
  explicit TwinReader(Program& program) : program_(program) {}

  // Adds a step that follows from `model`, and gives its result.
  int add(const Step& model, OpPtr op, int input, TensorType result) {
    Step& step = steps_.emplace_back(model);
    step.op = std::move(op);
    step.inputs = {input};
    step.outputs = {program_.add_value(std::move(result))};
    return step.outputs[0];
  }

  void set_twin(int value, int twin) { twins_[value] = twin; }

  // A view of a value with a twin gets the same view of that twin, unless widening it would multiply its
  // elements.
  void keep(const Step& step) {
    steps_.push_back(step);
    if (!is_view(step) || !twins_.contains(step.inputs[0])) return;
    const int twin = twins_[step.inputs[0]];
    const Shape shape = program_.shape(step.outputs[0]);
    if (shape.count() > program_.shape(twin).count()) return;
    const int view = add(step, step.op, twin, {shape, program_.types[twin].dtype});
    set_twin(step.outputs[0], view);
    if (in_memory_.contains(twin)) in_memory_[view] = add(step, step.op, in_memory_[twin], {shape});
  }

  // An elementwise step gets conversions of its own, which fuse into it. Most kernels need their operand in
  // memory, and that copy serves the later kernels of its stage too.
  void keep_reading_twins(Step step) {
    if (std::exchange(stage_, step.stage) != step.stage) in_memory_.clear();
    if (is_view(step)) return keep(step);
    std::unordered_map<int, int> fused;
    auto& copies = dynamic_cast<const ChainOp*>(step.op.get()) ? fused : in_memory_;
    for (int operand = 0; operand < step.inputs.size(); ++operand) {
      int& input = step.inputs[operand];
      if (!twins_.contains(input)) continue;
      const int twin = twins_[input];
      if (program_.types[twin].dtype == bfloat16_bits && reads_bfloat16(step, operand)) {
        input = twin;
        continue;
      }
      if (!copies.contains(twin))
        copies[twin] = add(step, widening_chain(program_.types[twin].dtype), twin, {program_.shape(twin)});
      input = copies[twin];
    }
    keep(step);
  }

  void finish() { program_.steps = std::move(steps_); }

 private:
  Program& program_;
  std::vector<Step> steps_;
  std::unordered_map<int, int> twins_;
  std::unordered_map<int, int> in_memory_;  // widened copies, by twin
  int stage_ = none;
};

bool widens_from_bfloat16(const Program& program, const Step& step) {
  return dynamic_cast<const ChainOp*>(step.op.get()) && step.inputs.size() == 1 &&
         program.types[step.inputs[0]].dtype == bfloat16_bits;
}

}  // namespace

void save_in_bfloat16(Program& program) {
  if (program.stages.front().backward || !program.stages.back().backward) return;
  const std::vector<bool> roundable = roundable_saved_values(program);
  TwinReader reader(program);
  for (const Step& step : program.steps) {
    program.is_backward(step) ? reader.keep_reading_twins(step) : reader.keep(step);
    for (const int output : step.outputs) {
      if (!roundable[output]) continue;
      const TensorType saved{program.shape(output), bfloat16_bits};
      reader.set_twin(output, reader.add(step, narrowing_chain(bfloat16_bits), output, saved));
    }
  }
  reader.finish();
}

void fuse_half_casts(Program& program) {
  if (std::ranges::none_of(program.steps, [](const Step& step) { return step.half || step.bfloat16; }))
    return;
  if (program.device) feed_kernels_16_bits(program);
  TwinReader reader(program);
  for (Step step : program.steps) {
    if (step.half && narrows_to_half(program, step)) step.op = narrowing_chain(DType::float16);
    if ((step.half && widens_from_half(program, step)) || widens_from_bfloat16(program, step))
      reader.set_twin(step.outputs[0], step.inputs[0]);
    reader.keep_reading_twins(std::move(step));
  }
  reader.finish();
}

}  // namespace nbla::exec::plan
