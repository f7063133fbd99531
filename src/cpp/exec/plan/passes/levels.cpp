#include "exec/plan/passes/levels.hpp"

#include <cmath>
#include <map>

#include "exec/plan/passes/level_blocks.hpp"
#include "exec/plan/passes/level_matches.hpp"
#include "exec/plan/passes/level_tables.hpp"
#include "ops/base/expressions.hpp"
#include "ops/pooling.hpp"
#include "schema/arithmetic.hpp"
#include "schema/gather.hpp"
#include "schema/pooling.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::exec::plan {
namespace {

Value viewed(Value x, const ViewSteps& views) {
  for (int i = views.size() - 1; i >= 0; --i) x = emit_all(views[i]->op, {x})[0];
  return x;
}

// Quantising and dequantising with one scale become one step.
void recognize_grids(Program& program) {
  const Uses uses(program);
  const LevelPatterns patterns(program, uses);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto x = match<schema::MulScalar>(&step) ? patterns.activations(step.outputs[0]) : std::nullopt;
    if (!x || changes_no_number(&step) || x->scale != x->divisor || x->zero.value != none ||
        !std::isnormal(x->scale.number)) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    const kernels::LevelGrid grid{x->scale.number, -x->zero.number, x->highest - x->zero.number};
    rewriter.replace(step.outputs[0], viewed(round_to_grid(rewriter.value(x->source), grid), x->views));
  }
  rewriter.finish();
  remove_dead_code(program);
}

class LevelRewriter {
 public:
  explicit LevelRewriter(Program& program) : program_(program) {}

  void run() {
    const auto matches = match_level_products(program_, uses_);
    for (const Step& step : program_.steps) {
      rewriter_.stand_in_for(step);
      const auto found = matches.find(&step);
      const Value result = found != matches.end()       ? multiply(found->second)
                           : match<schema::Take>(&step) ? look_up(step)
                                                        : work_on_buffer(step);
      result ? rewriter_.replace(step.outputs[0], result) : rewriter_.keep(step);
    }
    rewriter_.finish();
  }

 private:
  const Shape& shape(int value) const { return program_.shape(value); }

  Value floats_from(int value, const ValueInBuffer& levels) {
    in_buffers_.emplace(value, levels);
    return dequantize_levels(levels.buffer, Shape(shape(value)), levels.channel_axis);
  }

  Value buffer_of(int value, const QuantizedActivations& x, int channel_axis) {
    const auto known = in_buffers_.find(value);
    if (known != in_buffers_.end() && known->second.channel_axis == channel_axis) return known->second.buffer;
    Value& buffer = quantized_[{value, x.scale, channel_axis}];
    if (buffer) return buffer;
    const bool skips_rounding = x.is_on_grid && !in_buffers_.contains(x.source);
    const int source = skips_rounding ? uses_.producer(x.source)->inputs[0] : x.source;
    return buffer = quantize_to_levels(viewed(rewriter_.value(source), x.views), channel_axis, x.highest,
                                       x.divisor.in(rewriter_), x.zero.in(rewriter_), x.scale.in(rewriter_));
  }

  Value multiply(const LevelMatch& found) {
    const QuantizedWeights& weights = found.weights;
    const int64_t groups = found.convolution ? found.source.groups : 0;
    Value& packed = packed_[{found.product->inputs[ProductOp::weights_input], weights.scales, groups}];
    if (!packed) {
      packed = pack_levels(rewriter_.value(weights.levels), found.source, weights.zeros.in(rewriter_),
                           weights.scales.in(rewriter_));
    }
    const int value = found.last->outputs[0];
    const Shape data = shape(found.data), result = shape(value);
    const Value x = buffer_of(found.data, found.x, found.channel_axis(data));
    const kernels::LevelShape sizes = found.source.sizes();
    const auto op = std::make_shared<LevelProduct>(
        found.convolution, level_layout(data, found.channel_axis(data)), sizes, result);
    op->results = found.results;
    op->results.are_integers = program_.types[value].dtype == DType::int32;
    const Value bias = rewriter_.value(found.bias);
    if (found.results.last_grid.step == 0) return emit_all(op, {x, packed, bias})[0];

    const Value addend = found.addend == none ? Value()
                                              : buffer_of(found.addend, *found.addend_levels,
                                                          found.channel_axis(shape(found.addend)));
    const FinishedProduct::Finish finish{.epilogue = found.clamp,
                                         .label = addend ? " + Add2 > levels" : " > levels"};
    const Value buffer = emit_all(std::make_shared<FinishedProduct>(op, finish),
                                  {x, packed, bias ? reshape(bias, {sizes.columns}) : bias, addend})[0];
    return floats_from(value, {buffer, found.channel_axis(result), found.results.last_grid});
  }

  // Each of the next two gives null if the step is to stay as it is.
  Value work_on_buffer(const Step& step) {
    if (Value same_grid = stay_in_buffer(step)) return same_grid;
    const std::optional<ValueInBuffer> looked_up = tables_.follow(step);
    return looked_up ? floats_from(step.outputs[0], *looked_up) : Value();
  }

  // For a step that turns levels into levels of the same grid.
  Value stay_in_buffer(const Step& step) {
    const auto known =
        step.inputs.empty() || step.stage != 0 ? in_buffers_.end() : in_buffers_.find(step.inputs[0]);
    if (known == in_buffers_.end()) return {};
    const auto [buffer, axis, grid] = known->second;
    const int value = step.outputs[0];
    const Shape x = shape(step.inputs[0]), y = shape(value);
    if (changes_no_number(&step) || (grid_of(&step) && *grid_of(&step) == grid)) {
      in_buffers_.emplace(value, ValueInBuffer{buffer, axis, grid});
      return rewriter_.value(step.inputs[0]);
    }
    if (axis == x.ndim() - 1 && keeps_rows(program_, step))
      in_buffers_.emplace(value, ValueInBuffer{buffer, y.ndim() - 1, grid});
    const std::optional<kernels::Conv> window = axis == 1 ? max_pooling_window(step) : std::nullopt;
    return window ? floats_from(value, {max_pool_levels(buffer, *window, x, y), axis, grid}) : Value();
  }

  // Of a pooling of images whose windows all hold a pixel, and whose choices nothing reads.
  std::optional<kernels::Conv> max_pooling_window(const Step& step) const {
    const auto* args = match<schema::MaxPooling>(&step);
    const Shape& x = shape(step.inputs[0]);
    if (!args || args->channel_last || !args->ignore_border || args->kernel.size() != x.ndim() - 2 ||
        uses_.escapes(step.outputs[1]) || !uses_.readers(step.outputs[1]).empty())
      return std::nullopt;
    const kernels::Pool pool = describe_pool(*args, x, shape(step.outputs[0]));
    if (std::ranges::any_of(pool.axes, [](const kernels::WindowAxis& axis) { return axis.pad >= axis.taps; }))
      return std::nullopt;
    return kernels::Conv{x[0], x[1], x[1], x[1], {pool.axes[0], pool.axes[1], pool.axes[2]}};
  }

  // The rows are looked up first, and dequantised after. Null if the step is to stay as it is.
  Value look_up(const Step& step) {
    const auto table = patterns_.weights(step.inputs[0]);
    if (!table || !match<schema::Take>(&step)->strict || table->zeros.value != none ||
        table->scales.value != none)
      return {};
    const Value levels = viewed(rewriter_.value(table->levels), table->views);
    Value rows = cast(emit_all(step.op, {levels, rewriter_.value(step.inputs[1])})[0], DType::float32);
    if (table->zeros.number != 0) rows = emit(schema::AddScalar{.val = -table->zeros.number}, rows);
    return table->scales.number == 1 ? rows : emit(schema::MulScalar{.val = table->scales.number}, rows);
  }

  Program& program_;
  const Uses uses_{program_};
  const LevelPatterns patterns_{program_, uses_};
  Rewriter rewriter_{program_};
  std::map<std::tuple<int, Coefficient, int64_t>, Value> packed_, quantized_;
  std::unordered_map<int, ValueInBuffer> in_buffers_;
  LevelTables tables_{program_, in_buffers_};
};

}  // namespace

bool reads_bytes(const Program& program) {
  return std::ranges::any_of(program.steps, [&](const Step& step) {
    return match<schema::Cast>(&step) && is_byte(program.types[step.inputs[0]].dtype);
  });
}

void multiply_levels(Program& program) {
  multiply_blocks(program);
  if (!reads_bytes(program)) return;
  recognize_grids(program);
  LevelRewriter(program).run();
}

bool dequantizes_array(const Program& program, const Uses& uses, const Step& step) {
  const auto weights = is_view(step) ? std::nullopt : LevelPatterns(program, uses).weights(step.outputs[0]);
  return weights && !uses.producer(weights->levels);
}

}  // namespace nbla::exec::plan
