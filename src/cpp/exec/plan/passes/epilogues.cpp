#include <unordered_set>

#include "exec/plan/passes/narrow_kernels.hpp"
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "formulas/arithmetic.hpp"
#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"
#include "schema/activation.hpp"
#include "schema/arithmetic.hpp"

namespace nbla::exec::plan {
namespace {

// A product, and the steps after it that it has taken over.
class Fusion {
 public:
  Fusion(const Program& program, const Step& product)
      : program_(&program), product_(&product), bias_(product.inputs[ProductOp::bias_input]) {}

  // The parts of an epilogue come in a fixed order, so a step fits only if no later part is in use.
  bool absorb(const Step& step, int value) {
    if (finish_.activation || step.outputs.size() != 1 || shape(step.outputs[0]) != shape(value))
      return false;
    if (!absorb_linear(step, value) && !absorb_clamp(step) && !absorb_activation(step)) return false;
    finish_.label += " + " + step.op->label();
    return true;
  }

  Value emit_fused(const Rewriter& rewriter) const {
    const Value bias = rewriter.value(bias_);
    const Values inputs{rewriter.value(product_->inputs[0]), rewriter.value(product_->inputs[1]),
                        bias ? reshape(bias, {bias.shape().count()}) : bias, rewriter.value(addend_)};
    return emit_all(std::make_shared<FinishedProduct>(product_->op, finish_), inputs)[0];
  }

  // A sum is not rounded to bfloat16, since it may go on through many layers. Under type_config="half", it is
  // not yet known whether the arrays will be float16.
  bool suits_device() const {
    if (product_->bfloat16 && addend_ != none) return false;
    const auto type_of = [&](int value) { return value == none ? Value() : placeholder({shape(value)}); };
    const Value bias = bias_ == none ? Value() : placeholder({{shape(bias_).count()}});
    const Values inputs{type_of(product_->inputs[0]), type_of(product_->inputs[1]), bias, type_of(addend_)};
    const OpPtr op = std::make_shared<FinishedProduct>(product_->op, finish_);
    return has_device_kernel(*program_, *product_, op, inputs, permitted_dtype(*product_)) &&
           (!product_->half || has_device_kernel(*program_, *product_, op, inputs, DType::float32));
  }

  const Step& product() const { return *product_; }

 private:
  const Shape& shape(int value) const { return program_->shape(value); }

  bool absorb_linear(const Step& step, int value) {
    if (clamps_) return false;
    if (const auto* scaling = match<schema::MulScalar>(&step)) {
      if (bias_ != none || addend_ != none || finish_.epilogue.scale != 1) return false;
      if (formulas::divisor_in_place_of(scaling->val) != 0) return false;
      finish_.epilogue.scale = static_cast<float>(scaling->val);
      return true;
    }
    if (!match<schema::Add2>(&step)) return false;
    const int other = step.inputs[step.inputs[0] == value];
    if (addend_ == none && shape(other) == shape(value)) {
      addend_ = other;
    } else if (bias_ == none && is_per_channel(*as_product(product_), shape(value), shape(other))) {
      bias_ = other;
    } else {
      return false;
    }
    return true;
  }

  bool absorb_clamp(const Step& step) {
    if (clamps_ || (!match<schema::ReLU>(&step) && !match<schema::ReLU6>(&step))) return false;
    finish_.epilogue.low = 0;
    if (match<schema::ReLU6>(&step)) finish_.epilogue.high = 6;
    return clamps_ = true;
  }

  bool absorb_activation(const Step& step) {
    const auto* op = dynamic_cast<const ChainOp*>(step.op.get());
    if (!op || step.inputs.size() != 1 || op->chain().instructions.size() != 1 || op->chain().reduces())
      return false;
    finish_.activation = step.op;
    return true;
  }

  const Program* program_;
  const Step* product_;
  int bias_, addend_ = none;
  bool clamps_ = false;
  FinishedProduct::Finish finish_;
};

}  // namespace

void fuse_epilogues(Program& program) {
  const Uses uses(program);
  std::unordered_set<const Step*> taken;
  std::unordered_map<const Step*, Fusion> fusions;  // by their last step, whose place they take
  // Backwards, so that of two products that are added the later takes the sum, and neither has to wait.
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (!as_product(&*step)) continue;
    Fusion fusion(program, *step);
    const Step* last = &*step;
    while (const Step* next = uses.only_reader(last->outputs[0])) {
      Fusion longer = fusion;
      if (taken.contains(next) || !longer.absorb(*next, last->outputs[0])) break;
      if (program.device && !longer.suits_device()) break;
      fusion = std::move(longer);
      taken.insert(last = next);
    }
    if (last != &*step) fusions.emplace(last, fusion);
  }
  if (fusions.empty()) return;

  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const auto fusion = fusions.find(&step);
    if (fusion == fusions.end()) {
      rewriter.keep(step);
    } else {
      Step model = step;
      model.half = fusion->second.product().half;
      model.bfloat16 = fusion->second.product().bfloat16;
      rewriter.stand_in_for(model);
      rewriter.replace(step.outputs[0], fusion->second.emit_fused(rewriter));
    }
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
