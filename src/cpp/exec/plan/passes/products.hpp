// What the passes about matrix products and convolutions share.
#pragma once

#include "core/precision.hpp"
#include "exec/plan/derived.hpp"
#include "ops/base/product_op.hpp"

namespace nbla::exec::plan {

constexpr int weights_input = ProductOp::weights_input, bias_input = ProductOp::bias_input;

inline const ProductOp* as_product(const Step* step) {
  // Every pass asks this of every step, and counting the inputs spares most of them the slow cast.
  const bool may_be_one = step && step->inputs.size() == ProductOp::bias_input + 1;
  return may_be_one ? dynamic_cast<const ProductOp*>(step->op.get()) : nullptr;
}

// Whether `operand` has one value for each channel of the product's result, and no other axis.
bool is_per_channel(const ProductOp& product, const Shape& result, const Shape& operand);

// Of each value: whether it follows from steady loads and constants, through no product.
std::vector<bool> steady_values(const Program& program);

// Puts weights into the order that a kernel reads.
class PackingOp : public KernelOp {
 public:
  // Adds all that decides the result, besides the inputs.
  virtual void add_to(Fingerprint& fingerprint) const = 0;
};

// A product with an epilogue, or with packed weights. Its inputs are the product's, then an optional addend.
class FinishedProduct final : public KernelOp {
 public:
  static constexpr int addend_input = 3;

  struct Finish {
    kernels::Epilogue epilogue = {};  // its scale and clamp
    OpPtr activation = nullptr;       // a chain of one formula of one input
    std::string label = {};
    std::optional<Shape> packed_from = std::nullopt;  // the shape that the weights had, if they are packed
    Precision precision = Precision::float32;         // that they were rounded to
  };

  FinishedProduct(OpPtr product, Finish finish) : product_(std::move(product)), finish_(std::move(finish)) {}

  const OpPtr& product() const { return product_; }
  const Finish& finish() const { return finish_; }

  // With the bias and addend that a call has as inputs `bias` and `addend`.
  kernels::Epilogue epilogue_for(const Call& call, int bias, int addend) const;

  const OpInfo& info() const override;
  std::string label() const override { return product_->label() + finish_.label; }
  Types infer(const Values& in) const override;
  void arrange(Arrangement& arrangement) const override;
  int64_t workspace(const Call& call) const override;
  void run(const Call& call) const override;
  bool can_overwrite(int input, int) const override { return input == addend_input; }
  double flops(const Call& call) const override { return inner().flops(unpacked(call)); }

 private:
  const ProductOp& inner() const { return static_cast<const ProductOp&>(*product_); }
  Call unpacked(Call call) const;

  OpPtr product_;
  Finish finish_;
};

const FinishedProduct* as_finished_product(const Step* step);
// The product that a step computes, with whatever epilogue it has.
std::optional<FinishedProduct> finished_product(const Step& step);
// Any of these, or a product in integers.
bool multiplies_by_weights(const Step& step);

}  // namespace nbla::exec::plan
