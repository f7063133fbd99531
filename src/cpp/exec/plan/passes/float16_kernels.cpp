#include "exec/plan/passes/float16_kernels.hpp"

#include "schema/arithmetic.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"
#include "schema/normalization.hpp"
#include "schema/pooling.hpp"
#include "schema/shape.hpp"
#include "schema/softmax.hpp"

namespace nbla::exec::plan {
namespace {

template <class... Args>
bool is_any_of(const Step& step) {
  return (match<Args>(&step) || ...);
}

// Either all of its arrays are float16, or none.
bool is_product(const Step& step) {
  using namespace schema;
  return step.half && is_any_of<MatMul, ConvForward, ConvDataGradient, ConvWeightGradient>(step);
}

// How many of its first inputs may each be float16. If any may, so may its first output.
int flexible_inputs(const Step& step) {
  using namespace schema;
  if (!step.half) return 0;
  if (is_any_of<StandardizeRowsGradient>(step)) return 2;
  return is_any_of<MaxPooling, LinearPooling, Softmax, LogSoftmax, StandardizeRows>(step);
}

bool adds_to_float16(const Write& write) {
  return write.kind == Write::Kind::add && write.dtype == DType::float16;
}

class Float16Feeding {
 public:
  explicit Float16Feeding(Program& program) : program_(program), gets_rounded_(program.types.size(), true) {}

  void run() {
    find_rounded_values();
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      const Step& step = program_.steps[i];
      rewrite(step);
      if (i + 1 == program_.steps.size() || program_.steps[i + 1].stage != step.stage) end_stage(step);
    }
    rewriter_.finish();
  }

 private:
  // What is added to a float16 array is rounded within the plan, where the cast can be a reduction's tail.
  void end_stage(const Step& last) {
    for (Write& write : program_.stages[last.stage].writes) {
      if (adds_to_float16(write) && program_.types[write.value].dtype == DType::float32)
        write.value = in_float16(write.value, last);
    }
    narrowed_.clear();
  }

  bool casts(const Step& step, DType from, DType to) const {
    return match<schema::Cast>(&step) && program_.types[step.inputs[0]].dtype == from &&
           program_.types[step.outputs[0]].dtype == to;
  }
  bool narrows(const Step& step) const { return casts(step, DType::float32, DType::float16); }
  bool has_twin(int value) const { return twins_.contains(value); }

  // A term of a sum that is rounded counts too, as the gradients of a value with several readers do.
  void find_rounded_values() {
    for (const Stage& stage : program_.stages) {
      for (const Write& write : stage.writes) {
        if (write.value != none && !adds_to_float16(write)) gets_rounded_[write.value] = false;
      }
    }
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend(); ++step) {
      const bool passes_on = is_view(*step) || match<schema::Add2>(&*step);
      if (narrows(*step) || (passes_on && gets_rounded_[step->outputs[0]])) continue;
      for (const int input : step->inputs) {
        if (input != none) gets_rounded_[input] = false;
      }
    }
  }

  void rewrite(const Step& step) {
    const int result = step.outputs[0];
    if (narrows(step) && has_twin(step.inputs[0])) return rewriter_.replace(result, twins_[step.inputs[0]]);
    if (is_product(step) && gets_rounded_[result] && has_float16_kernel(step)) {
      Step product = step;
      for (int& input : product.inputs) input = input == none ? none : in_float16(input, step);
      return keep_with_float16_result(product);
    }
    if (const int flexible = flexible_inputs(step)) {
      Step kernel = step;
      for (int i = 0; i < flexible; ++i) {
        if (has_twin(step.inputs[i])) kernel.inputs[i] = twins_[step.inputs[i]];
      }
      return gets_rounded_[result] ? keep_with_float16_result(kernel) : rewriter_.keep(kernel);
    }
    const auto is_twinned = [&](int input) { return has_twin(input); };
    const bool moves_twins =
        (is_view(step) || match<schema::Concatenate>(&step)) && std::ranges::all_of(step.inputs, is_twinned);
    if (moves_twins) {
      Step move = step;
      for (int& input : move.inputs) input = twins_[input];
      if (!is_view(step)) return keep_with_float16_result(move);
      twins_[result] = move.outputs[0] = new_float16_like(result);
      rewriter_.keep(move);
    }
    if (casts(step, DType::float16, DType::float32)) twins_[result] = rewriter_.current(step.inputs[0]);
    rewriter_.keep(step);
  }

  bool has_float16_kernel(const Step& product) const {
    Values types;
    for (const int input : product.inputs)
      types.push_back(input == none ? Value() : placeholder({program_.shape(input), DType::float16}));
    return program_.device->kernel_for(product.op, types, true) != nullptr;
  }

  int new_float16_like(int value) { return program_.add_value({program_.shape(value), DType::float16}); }

  void keep_cast(Step model, int from, int to) {
    model.op = schema::Cast{.dtype = static_cast<int64_t>(program_.types[to].dtype)}.make();
    model.inputs = {from};
    model.outputs = {to};
    rewriter_.keep(std::move(model));
  }

  int in_float16(int value, const Step& reader) {
    if (has_twin(value)) return twins_[value];
    if (!narrowed_.contains(value)) keep_cast(reader, value, narrowed_[value] = new_float16_like(value));
    return narrowed_[value];
  }

  void keep_with_float16_result(Step step) {
    const int result = step.outputs[0], twin = new_float16_like(result);
    twins_[result] = step.outputs[0] = twin;
    rewriter_.keep(step);
    keep_cast(step, twin, result);
  }

  Program& program_;
  Rewriter rewriter_{program_};
  std::vector<bool> gets_rounded_;
  std::unordered_map<int, int> twins_;     // float16 values that are equal to float32 ones
  std::unordered_map<int, int> narrowed_;  // rounded copies, for the products of this stage
};

}  // namespace

void feed_kernels_float16(Program& program) {
  Float16Feeding(program).run();
  remove_dead_code(program);
}

}  // namespace nbla::exec::plan
