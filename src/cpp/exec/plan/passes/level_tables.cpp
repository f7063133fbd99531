#include "exec/plan/passes/level_tables.hpp"

#include <cmath>

#include "ops/base/chain.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int level_count = kernels::highest_byte + 1;

bool can_be_tabulated(const Step& step) {
  const auto* op = dynamic_cast<const ChainOp*>(step.op.get());
  return grid_of(&step) || (op && !op->chain().reduces() && !op->info().random);
}

// The levels beyond a narrow grid never occur, and repeat its last.
Tensor numbers_on(const kernels::LevelGrid& grid) {
  const Tensor numbers = Tensor::empty(Layout::dense({level_count}), DType::float32);
  for (int level = 0; level < level_count; ++level)
    numbers.data()[level] = std::min(grid.low + static_cast<float>(level), grid.high) * grid.step;
  return numbers;
}

// None if any is NaN, which has no level.
std::optional<kernels::LevelTable> levels_of(const float* numbers, const kernels::LevelGrid& grid) {
  kernels::LevelTable table;
  for (int i = 0; i < level_count; ++i) {
    if (!std::isfinite(numbers[i])) return std::nullopt;
    table.levels[i] = static_cast<uint8_t>(std::rint(numbers[i] / grid.step) - grid.low);
  }
  return table;
}

}  // namespace

std::optional<ValueInBuffer> LevelTables::follow(const Step& step) {
  const std::optional<Tabulated> function = apply(step);
  if (!function) return std::nullopt;
  functions_.emplace(step.outputs[0], *function);
  const kernels::LevelGrid* const grid = grid_of(&step);
  const auto table = grid ? levels_of(function->results.data(), *grid) : std::nullopt;
  if (!table) return std::nullopt;
  const int axis = function->source.channel_axis;
  const kernels::LevelBufferLayout layout = level_layout(program_.shape(step.outputs[0]), axis);
  return ValueInBuffer{look_up_levels(function->source.buffer, layout, *table, *grid), axis, *grid};
}

std::optional<LevelTables::Tabulated> LevelTables::tabulated(int value) const {
  if (functions_.contains(value)) return functions_.at(value);
  const auto known = in_buffers_.find(value);
  if (known == in_buffers_.end()) return std::nullopt;
  return Tabulated{known->second, numbers_on(known->second.grid)};
}

// For a step whose inputs are functions of one buffer, or single numbers.
std::optional<LevelTables::Tabulated> LevelTables::apply(const Step& step) const {
  if (in_buffers_.empty() || step.stage != 0 || step.outputs.size() != 1 || !can_be_tabulated(step))
    return std::nullopt;
  std::optional<ValueInBuffer> source;
  std::unordered_map<int, Tensor> operands;
  for (const int input : step.inputs) {
    if (program_.constants.contains(input) && program_.shape(input).count() == 1) {
      operands[input] = program_.constants.at(input);
      continue;
    }
    const std::optional<Tabulated> operand = tabulated(input);
    if (!operand || program_.shape(input) != program_.shape(step.outputs[0]) ||
        (source && StepRecorder::id(source->buffer) != StepRecorder::id(operand->source.buffer)))
      return std::nullopt;
    source = operand->source;
    operands[input] = operand->results;
  }
  if (!source) return std::nullopt;
  const Tensor results = evaluate({step}, std::move(operands), {step.outputs.begin(), step.outputs.end()})[0];
  return Tabulated{*source, results.contiguous()};
}

}  // namespace nbla::exec::plan
