// The steps that multiply a quantised model's own levels. What passes between them is opaque, and typed
// float32.
#pragma once

#include "exec/plan/passes/int8_products.hpp"
#include "kernels/levels.hpp"

namespace nbla::exec::plan {

Value round_to_grid(const Value& x, const kernels::LevelGrid& grid);
// Null unless the step is one of those.
const kernels::LevelGrid* grid_of(const Step* step);

// The last three have one element each, and are those of a LevelRule.
Value quantize_to_levels(const Value& x, int channel_axis, float highest, const Value& divisor,
                         const Value& zero, const Value& scale);

// `view` shows the bytes `levels` as a product reads them. `zeros` and `scales` have one element, or one for
// each column.
Value pack_levels(const Value& levels, const Layout& view, const WeightAxes& axes, const Value& zeros,
                  const Value& scales);
// For that step, one whose result is no larger than it has to be, which only a derivation can run. Else null.
OpPtr compact_level_packing(const OpPtr& op);

// A matrix product or a convolution, on the results of those two.
class LevelProduct final : public ProductOp {
 public:
  // `convolution` is null for a matrix product.
  LevelProduct(OpPtr convolution, const Shape& weights, const kernels::Int8Shape& sizes, const Shape& result)
      : convolution_(std::move(convolution)), weights_(weights), sizes_(sizes), result_(result) {}

  // Null if the op is another.
  static const LevelProduct* of(const Op& op);

  kernels::LevelResults results;

  const OpInfo& info() const override;
  Types infer(const Values&) const override {
    return {{result_, results.are_integers ? DType::int32 : DType::float32}};
  }
  void arrange(Arrangement& arrangement) const override;
  int channel_axis(int ndim) const override { return convolution_ ? 1 : ndim - 1; }
  std::optional<int> weights_channel_axis(int) const override { return std::nullopt; }
  int64_t packed_floats(const Call&) const override { return 0; }
  void pack(const Call&, float*) const override { NBLA_FAIL("levels are packed already"); }
  int64_t workspace_with(const Call&, bool) const override { return 0; }
  void multiply(const Call& call, const kernels::Epilogue& epilogue, const float*) const override;
  double flops(const Call&) const override { return 2.0 * result_.count() * sizes_.taps * sizes_.depth; }

 private:
  OpPtr convolution_;
  Shape weights_;
  kernels::Int8Shape sizes_;
  Shape result_;
};

// Whether it makes or multiplies levels.
bool works_on_levels(const Op& op);

}  // namespace nbla::exec::plan
