#include "exec/plan/passes/narrow_kernels.hpp"

#include <unordered_set>

#include "exec/plan/passes/half_roundings.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/base/chain_storage.hpp"
#include "schema/attention.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"
#include "schema/normalization.hpp"
#include "schema/pooling.hpp"
#include "schema/shape.hpp"
#include "schema/softmax.hpp"

namespace nbla::exec::plan {
namespace {

// Below these, the launches that convert cost more than the product saves. Weights are converted at each run,
// which in inference only many rows earn back.
constexpr int64_t least_bfloat16_elements = 1024, least_bfloat16_rows = 128;

template <class... Args>
bool is_any_of(const Step& step) {
  return (match<Args>(&step) || ...);
}

bool is_bare_product(const Step& step) {
  using namespace schema;
  return is_any_of<MatMul, ConvForward, ConvDataGradient, ConvWeightGradient>(step);
}

bool is_attention(const Op& op) { return op.as<schema::Attention>() || op.as<schema::AttentionGradient>(); }

// How many of its first inputs may each have 16 bits. If any may, so may its first output.
int flexible_inputs(const Step& step) {
  using namespace schema;
  if (is_any_of<StandardizeRowsGradient>(step)) return 2;
  return is_any_of<MaxPooling, LinearPooling, Softmax, LogSoftmax, StandardizeRows>(step);
}

bool adds_to_float16(const Write& write) {
  return write.kind == Write::Kind::add && write.dtype == DType::float16;
}

// A value, or what it is a view of.
int viewed_value(const Uses& uses, int value) {
  while (uses.producer(value) && is_view(*uses.producer(value))) value = uses.producer(value)->inputs[0];
  return value;
}

void permit_bfloat16(Program& program, FunctionRef<bool(const Step&)> may_round) {
  if (std::ranges::any_of(program.steps, &Step::half)) return;
  const auto is_large = [&](int value) { return program.shape(value).count() >= least_bfloat16_elements; };
  for (Step& step : program.steps)
    step.bfloat16 =
        is_bare_product(step) && is_large(step.inputs[0]) && is_large(step.inputs[1]) && may_round(step);
}

class NarrowFeeding {
 public:
  NarrowFeeding(Program& program, DType dtype)
      : program_(program), dtype_(dtype), gets_rounded_(program.types.size(), true) {}

  void run() {
    find_rounded_values();
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const Step& step = program_.steps[i];
      rewrite(step);
      if (!is_half()) narrow_at_source(step);
      if (i + 1 == program_.steps.size() || program_.steps[i + 1].stage != step.stage) end_stage(step);
    }
    rewriter_.finish();
  }

 private:
  bool is_half() const { return dtype_ == DType::float16; }

  // What is added to a float16 array is rounded within the plan, where the cast can be a reduction's tail.
  void end_stage(const Step& last) {
    for (Write& write : program_.stages[last.stage].writes) {
      if (is_half() && adds_to_float16(write) && program_.types[write.value].dtype == DType::float32)
        write.value = in_16_bits(write.value, last);
    }
  }

  // Right behind the elementwise step that makes a value, its cast is sure to join that step's chain.
  void narrow_at_source(const Step& step) {
    if (!dynamic_cast<const ChainOp*>(step.op.get())) return;
    for (const int output : step.outputs) {
      if (narrow_operands_.contains(output)) in_16_bits(output, step);
    }
  }

  bool narrows(const Step& step) const { return is_half() && narrows_to_half(program_, step); }
  bool has_twin(int value) const { return twins_.contains(value); }

  bool shows_all(const Step& view) const {
    return program_.shape(view.outputs[0]).count() >= program_.shape(view.inputs[0]).count();
  }

  // A term of a sum that is rounded counts too, as the gradients of a value with several readers do.
  void find_rounded_values() {
    for (const Stage& stage : program_.stages) {
      for (const Write& write : stage.writes) {
        if (write.value != none && !adds_to_float16(write)) gets_rounded_[write.value] = false;
      }
    }
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      if (is_view(*step) && narrow_operands_.contains(step->outputs[0]) && shows_all(*step))
        narrow_operands_.insert(step->inputs[0]);
      const bool passes_on = is_view(*step) || may_be_epilogue(*step);
      if (narrows(*step) || (passes_on && gets_rounded_[step->outputs[0]])) continue;
      const bool is_narrow = can_be_narrow(*step);
      if (is_narrow) narrow_products_.insert(&*step);
      for (int i = 0; i < step->inputs.size(); ++i) {
        if (is_narrow && is_narrow_input(*step->op, i)) {
          narrow_operands_.insert(step->inputs[i]);
        } else if (step->inputs[i] != none) {
          gets_rounded_[step->inputs[i]] = false;
        }
      }
    }
  }

  // A result that a function keeps to itself may not fit float16's range, unless it is a weighted mean.
  bool can_be_narrow(const Step& step) const {
    if (permitted_dtype(step) != dtype_) return false;
    const bool is_product = is_bare_product(step) || as_finished_product(&step);
    const bool fits =
        is_attention(*step.op) || (is_product && (!is_half() || gets_rounded_[step.outputs[0]]));
    if (!fits) return false;
    Values inputs;
    for (const int input : step.inputs) inputs.push_back(rewriter_.value(input));
    return has_device_kernel(program_, step, step.op, inputs, dtype_);
  }

  void rewrite(const Step& step) {
    const int result = step.outputs[0];
    if (narrows(step) && has_twin(step.inputs[0])) return rewriter_.replace(result, twins_[step.inputs[0]]);
    if (narrow_products_.contains(&step)) return keep_narrow_product(step);
    if (const int flexible = step.half == is_half() ? flexible_inputs(step) : 0) {
      Step kernel = step;
      for (int i = 0; i < flexible; ++i) {
        if (has_twin(step.inputs[i])) kernel.inputs[i] = twins_[step.inputs[i]];
      }
      return gets_rounded_[result] ? keep_with_narrow_results(kernel, 1) : rewriter_.keep(kernel);
    }
    const auto is_twinned = [&](int input) { return has_twin(input); };
    const bool moves_twins =
        (is_view(step) || match<schema::Concatenate>(&step)) && std::ranges::all_of(step.inputs, is_twinned);
    if (moves_twins) {
      Step move = step;
      for (int& input : move.inputs) input = twins_[input];
      if (!is_view(step)) return keep_with_narrow_results(move, 1);
      twins_[result] = move.outputs[0] = new_twin_of(result);
      rewriter_.keep(move);
    }
    if (is_half() && widens_from_half(program_, step)) twins_[result] = rewriter_.current(step.inputs[0]);
    if (narrows(step)) narrowed_[step.inputs[0]] = result;
    if (is_view(step)) views_[result] = &step;
    rewriter_.keep(step);
  }

  void keep_narrow_product(const Step& step) {
    Step product = step;
    for (int i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != none && is_narrow_input(*step.op, i))
        product.inputs[i] = in_16_bits(step.inputs[i], step);
    }
    int results = 0;
    while (results < step.outputs.size() && is_narrow_output(*step.op, results)) ++results;
    keep_with_narrow_results(product, results);
  }

  int new_twin_of(int value) { return program_.add_value({program_.shape(value), dtype_}); }

  // Cast takes the bits of bfloat16 for an integer.
  void keep_cast(Step model, int from, int to) {
    const DType dtype = program_.types[to].dtype;
    if (is_half()) {
      model.op = schema::Cast{.dtype = static_cast<int64_t>(dtype)}.make();
    } else {
      model.op = dtype == dtype_ ? narrowing_chain(dtype_) : widening_chain(dtype_);
    }
    model.inputs = {from};
    model.outputs = {to};
    rewriter_.keep(std::move(model));
  }

  // The value behind a view is the one that is rounded, unless it is larger. The cast can then join the chain
  // that makes it, and serves its other views too.
  int in_16_bits(int value, const Step& reader) {
    if (has_twin(value)) return twins_[value];
    if (narrowed_.contains(value)) return narrowed_[value];
    const int copy = new_twin_of(value);
    const Step* const view = views_.contains(value) ? views_[value] : nullptr;
    if (view && shows_all(*view)) {
      Step shown = reader;
      shown.op = view->op;
      shown.inputs = {in_16_bits(view->inputs[0], reader)};
      shown.outputs = {copy};
      rewriter_.keep(std::move(shown));
    } else {
      keep_cast(reader, value, copy);
    }
    return narrowed_[value] = copy;
  }

  void keep_with_narrow_results(Step step, int count) {
    const Ids results = step.outputs;
    for (int i = 0; i < count; ++i) twins_[results[i]] = step.outputs[i] = new_twin_of(results[i]);
    rewriter_.keep(step);
    for (int i = 0; i < count; ++i) keep_cast(step, step.outputs[i], results[i]);
  }

  Program& program_;
  DType dtype_;
  Rewriter rewriter_{program_};
  std::vector<bool> gets_rounded_;
  std::unordered_set<const Step*> narrow_products_;
  std::unordered_set<int> narrow_operands_;     // of those products, with the values behind their views
  std::unordered_map<int, const Step*> views_;  // by their results
  std::unordered_map<int, int> twins_;          // values of 16 bits that are equal to float32 ones
  std::unordered_map<int, int> narrowed_;       // rounded copies
};

}  // namespace

void permit_bfloat16_in_training(Program& program, const Schedule& forward, const Schedule& backward) {
  // Each pass loads an array for itself.
  std::unordered_map<const SyncedArray*, int> first_loads;
  std::unordered_map<int, int> origins;
  for (const Stage& stage : program.stages) {
    for (const Load& load : stage.loads) {
      const SyncedArray* const buffer =
          (stage.backward ? backward : forward).array(load.place)->buffer().get();
      origins[load.value] =
          load.like != none ? load.like : first_loads.emplace(buffer, load.value).first->second;
    }
  }
  const Uses uses(program);
  const auto origin_of = [&](int operand) {
    const int value = viewed_value(uses, operand);
    return origins.contains(value) ? viewed_value(uses, origins[value]) : value;
  };
  std::unordered_set<int> gradient_operands;
  for (const Step& step : program.steps) {
    if (program.is_backward(step) && is_bare_product(step))
      gradient_operands.insert({origin_of(step.inputs[0]), origin_of(step.inputs[1])});
  }
  permit_bfloat16(program, [&](const Step& step) {
    return gradient_operands.contains(origin_of(step.inputs[0])) ||
           gradient_operands.contains(origin_of(step.inputs[1]));
  });
}

void permit_bfloat16_in_inference(Program& program) {
  const Uses uses(program);
  const std::vector<bool> steady = steady_values(program);
  permit_bfloat16(program, [&](const Step& step) {
    const ProductOp* const product = as_product(&step);
    const Shape& result = program.shape(step.outputs[0]);
    return product && result.count() >= least_bfloat16_rows * result[product->channel_axis(result.ndim())] &&
           (steady[step.inputs[1]] || match<schema::Softmax>(uses.producer(step.inputs[0])));
  });
}

DType permitted_dtype(const Step& product) {
  if (product.half) return DType::float16;
  return product.bfloat16 ? bfloat16_bits : DType::float32;
}

bool is_narrow_input(const Op& op, int input) {
  constexpr int mask = 3, log_sums = 5;
  return !is_attention(op) || (input != mask && input != log_sums);
}

bool is_narrow_output(const Op& op, int output) { return output == 0 || !op.as<schema::Attention>(); }

bool has_device_kernel(const Program& program, const Step& model, const OpPtr& op, Values inputs,
                       DType dtype) {
  for (int i = 0; i < inputs.size(); ++i) {
    if (inputs[i])
      inputs[i] = placeholder({inputs[i].shape(), is_narrow_input(*op, i) ? dtype : DType::float32});
  }
  return program.device->kernel_for(op, inputs, model.half) != nullptr;
}

void feed_kernels_16_bits(Program& program) {
  const bool is_half = std::ranges::any_of(program.steps, &Step::half);
  NarrowFeeding(program, is_half ? DType::float16 : bfloat16_bits).run();
  remove_dead_code(program);
}

}  // namespace nbla::exec::plan
