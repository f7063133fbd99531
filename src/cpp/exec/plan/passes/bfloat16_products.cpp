#include "exec/plan/passes/bfloat16_products.hpp"

#include <cstdlib>
#include <unordered_set>

#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "exec/plan/rounding.hpp"
#include "kernels/bfloat16_gemm.hpp"
#include "ops/base/expressions.hpp"
#include "ops/matmul.hpp"
#include "schema/arithmetic.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"
#include "schema/narrowing.hpp"

namespace nbla::exec::plan {
namespace {

// Below these, rounding the operands or storing the result takes most of what the products save. The rows
// count only where the weights are rounded at each call.
constexpr int64_t least_pair_columns = 128, least_pair_depth = 128, least_pair_rows = 128;

// A MatMul of two matrices. To the other passes it is one more product, which they finish and pack.
class Bfloat16MatMul final : public ProductOp {
 public:
  explicit Bfloat16MatMul(std::string label) : label_(std::move(label)) {}

  const OpInfo& info() const override { return description; }
  std::string label() const override { return label_; }
  Types infer(const Values& in) const override { return {{{in[0].dim(0), in[1].dim(1)}}}; }
  void arrange(Arrangement& arrangement) const override {
    static_cast<const KernelOp&>(*schema::MatMul{}.make()).arrange(arrangement);
  }
  double flops(const Call& call) const override {
    return 2.0 * call.out[0].shape.count() * call.in[0].shape[1];
  }

  int channel_axis(int) const override { return 1; }
  std::optional<int> weights_channel_axis(int) const override { return 1; }
  int64_t packed_floats(const Call& call) const override {
    return kernels::bfloat16_packed_floats(Products(call).gemm);
  }
  void pack(const Call& call, float* packed) const override {
    kernels::bfloat16_pack(Products(call).gemm, call.in[weights_input].data(), packed);
  }
  int64_t workspace_with(const Call& call, bool) const override {
    return kernels::bfloat16_gemm_workspace(Products(call).gemm);
  }
  void multiply(const Call& call, const kernels::Epilogue& epilogue, const float* packed) const override {
    kernels::bfloat16_gemm(Products(call).gemm, call.in[0].data(),
                           packed ? packed : call.in[weights_input].data(), packed != nullptr,
                           call.out[0].data(), epilogue, call.workspace);
  }

 private:
  static constexpr InputInfo inputs[] = {{.name = "a"}, {.name = "b"}, {.name = "bias", .optional = true}};
  static constexpr OpInfo description{
      .class_name = "Bfloat16MatMul", .function_name = "bfloat16_matmul", .inputs = inputs, .internal = true};

  std::string label_;
};

// For tests, NBLA_BFLOAT16_DOT=always takes these products where they are slower too.
bool uses_bfloat16_dot() {
  const char* const setting = std::getenv("NBLA_BFLOAT16_DOT");
  return (setting && setting == std::string_view("always")) || kernels::bfloat16_gemm_is_fast();
}

const Op& bare_op(const Step& step) {
  const FinishedProduct* const finished = as_finished_product(&step);
  return finished ? *finished->product() : *step.op;
}

template <class Args>
bool is_pointwise(const Args* args, const Shape& weights) {
  return args && args->group == 1 && weights.count(2, weights.ndim()) == 1 &&
         std::ranges::all_of(args->stride, [](int64_t stride) { return stride == 1; }) &&
         std::ranges::all_of(args->pad, [](int64_t pad) { return pad == 0; });
}

// A step as a product of two matrices. A convolution's pixels are rows.
struct MatrixForm {
  enum class Kind { matrices, convolution, data_gradient, weight_gradient };

  Kind kind;
  int64_t rows, columns, depth;
};

std::optional<MatrixForm> matrix_form(const Program& program, const Step& step) {
  using Kind = MatrixForm::Kind;
  if (step.inputs.size() < 2 || step.inputs[0] == none || step.inputs[1] == none) return std::nullopt;
  const Op& op = bare_op(step);
  const Shape &a = program.shape(step.inputs[0]), &b = program.shape(step.inputs[1]);
  const Shape& result = program.shape(step.outputs[0]);
  if (result.count() == 0 || a.count() == 0) return std::nullopt;
  if (op.as<schema::MatMul>() && result.ndim() == 2) return MatrixForm{Kind::matrices, a[0], b[1], a[1]};
  if (is_pointwise(op.as<schema::ConvForward>(), b))
    return MatrixForm{Kind::convolution, a.count() / a[1], result[1], a[1]};
  if (is_pointwise(op.as<schema::ConvDataGradient>(), b) && result.count() / result[1] == a.count() / a[1])
    return MatrixForm{Kind::data_gradient, a.count() / a[1], result[1], a[1]};
  if (is_pointwise(op.as<schema::ConvWeightGradient>(), result) && b.count() / b[1] == a.count() / a[1])
    return MatrixForm{Kind::weight_gradient, b[1], a[1], a.count() / a[1]};
  return std::nullopt;
}

bool is_wide_and_deep(const std::optional<MatrixForm>& form) {
  return form && form->columns >= least_pair_columns && form->depth >= least_pair_depth;
}

// `fuse_tiles` may keep the image between the two in the cache.
bool adjoins_depthwise(const Uses& uses, const Step& step) {
  const auto is_in_groups = [](const Step* other) {
    const auto* args = other ? bare_op(*other).as<schema::ConvForward>() : nullptr;
    return args && args->group > 1;
  };
  return is_in_groups(uses.producer(step.inputs[0])) || is_in_groups(uses.only_reader(step.outputs[0]));
}

class Bfloat16Products {
 public:
  explicit Bfloat16Products(Program& program) : program_(program) {}

  void run() {
    const bool trains = inference_precision() == Precision::bfloat16 && !program_.stages.front().backward &&
                        program_.stages.back().backward;
    if (trains) note_gradient_operands();
    for (const Step& step : program_.steps) {
      const std::optional<MatrixForm> form = matrix_form(program_, step);
      if (is_wide_and_deep(form) && (trains ? is_trained(step, *form) : has_rounded_weights(step))) {
        rewriter_.stand_in_for(step);
        rewriter_.replace(step.outputs[0], multiply(step, *form));
      } else {
        rewriter_.keep(step);
      }
    }
    rewriter_.finish();
  }

 private:
  int shown_by(int value) const {
    while (uses_.producer(value) && is_view(*uses_.producer(value))) value = uses_.producer(value)->inputs[0];
    return value;
  }

  void note_gradient_operands() {
    for (const Step& step : program_.steps) {
      if (!program_.is_backward(step) || !matrix_form(program_, step)) continue;
      for (const int operand : {0, 1}) gradient_operands_.insert(shown_by(step.inputs[operand]));
    }
  }

  // A product that has no part in a gradient may be meant to be exact, as one of indices is.
  bool is_trained(const Step& step, const MatrixForm& form) const {
    return form.rows >= least_pair_rows && (gradient_operands_.contains(shown_by(step.inputs[0])) ||
                                            gradient_operands_.contains(shown_by(step.inputs[1])));
  }

  // A folded normalisation may have scaled them since.
  bool has_rounded_weights(const Step& step) const {
    const Step* source = uses_.producer(shown_by(step.inputs[weights_input]));
    if (match<schema::Mul2>(source)) source = uses_.producer(shown_by(source->inputs[0]));
    return match<schema::FromBfloat16>(source) && steady_[step.inputs[weights_input]] &&
           !adjoins_depthwise(uses_, step);
  }

  // These are views of images that are channels-last.
  static Value pixel_rows(const Value& images) {
    if (!images) return {};
    return reshape(move_axis(images, 1, -1), {images.shape().count() / images.dim(1), images.dim(1)});
  }
  static Value as_images(const Value& rows, const Shape& shape) {
    return move_axis(reshape(rows, Shape{shape[0]} + shape.slice(2, shape.ndim()) + IntList{shape[1]}), -1,
                     1);
  }

  Value multiply(const Step& step, const MatrixForm& form) {
    using Kind = MatrixForm::Kind;
    const FinishedProduct* const finished = as_finished_product(&step);
    FinishedProduct::Finish finish = finished ? finished->finish() : FinishedProduct::Finish();
    finish.precision = Precision::bfloat16;
    const auto op =
        std::make_shared<FinishedProduct>(std::make_shared<Bfloat16MatMul>(bare_op(step).label()), finish);
    const auto input = [&](int i) {
      return i < step.inputs.size() ? rewriter_.value(step.inputs[i]) : Value();
    };
    const Value a = input(0), b = input(1), bias = input(bias_input);
    const Value addend = input(FinishedProduct::addend_input);
    const Shape result = program_.shape(step.outputs[0]);
    if (form.kind == Kind::matrices) return emit_all(op, {a, b, bias, addend})[0];
    if (form.kind == Kind::weight_gradient) {  // dw = dy^T x
      const Value dy = transpose(pixel_rows(b), {1, 0}), x = pixel_rows(a);
      return reshape(emit_all(op, {dy, x, Value(), Value()})[0], result);
    }
    Value weights = reshape(b, {b.dim(0), b.dim(1)});
    if (form.kind == Kind::convolution) weights = transpose(weights, {1, 0});
    return as_images(emit_all(op, {pixel_rows(a), weights, bias, pixel_rows(addend)})[0], result);
  }

  Program& program_;
  const Uses uses_{program_};
  const std::vector<bool> steady_ = steady_values(program_);
  Rewriter rewriter_{program_};
  std::unordered_set<int> gradient_operands_;  // the bases, where they are views
};

}  // namespace

void multiply_in_bfloat16(Program& program) {
  const bool is_permitted =
      inference_precision() == Precision::bfloat16 || has_step<schema::FromBfloat16>(program);
  if (is_permitted && uses_bfloat16_dot()) Bfloat16Products(program).run();
}

bool bfloat16_dot_pays(const Program& program, const Step& step) {
  return uses_bfloat16_dot() && is_wide_and_deep(matrix_form(program, step));
}

}  // namespace nbla::exec::plan
