// The steps that multiply a quantised model's own levels.
#pragma once

#include "exec/plan/passes/int8_products.hpp"
#include "exec/plan/passes/level_buffers.hpp"

namespace nbla::exec::plan {

// How a product reads an array of levels.
struct LevelSource {
  kernels::LevelShape sizes() const;

  Layout view;
  WeightAxes axes;
  int64_t groups = 1;
};

// Such a convolution has a kernel of its own, whose results are levels.
inline bool is_depthwise(const kernels::LevelShape& sizes) {
  return sizes.groups > 1 && sizes.groups == sizes.columns && sizes.depth == 1;
}

// `zeros` and `scales` have one element, or one for each column.
Value pack_levels(const Value& levels, const LevelSource& source, const Value& zeros, const Value& scales);
// For that step, one whose result is no larger than it has to be, which only a derivation can run. Else null.
OpPtr compact_level_packing(const OpPtr& op);

// A matrix product or a convolution, of a level buffer and packed levels.
class LevelProduct final : public ProductOp {
 public:
  // `convolution` is none for a matrix product. `result` is a shape of numbers, even where it gives a buffer.
  LevelProduct(const std::optional<kernels::Conv>& convolution, const kernels::LevelBufferLayout& source,
               const kernels::LevelShape& sizes, const Shape& result)
      : convolution_(convolution), source_(source), sizes_(sizes), result_(result) {}

  // Null if the op is another.
  static const LevelProduct* of(const Op& op);

  kernels::LevelResults results;

  const OpInfo& info() const override;
  Types infer(const Values&) const override;
  void arrange(Arrangement& arrangement) const override;
  int channel_axis(int ndim) const override { return convolution_ && ndim > 1 ? 1 : ndim - 1; }
  std::optional<int> weights_channel_axis(int) const override { return std::nullopt; }
  int64_t packed_floats(const Call&) const override { return 0; }
  void pack(const Call&, float*) const override { NBLA_FAIL("levels are packed already"); }
  int64_t workspace_with(const Call&, bool) const override { return 0; }
  void multiply(const Call& call, const kernels::Epilogue& epilogue, const float*) const override;
  double flops(const Call&) const override { return 2.0 * result_.count() * sizes_.taps * sizes_.depth; }

 private:
  std::optional<kernels::Conv> convolution_;
  kernels::LevelBufferLayout source_;
  kernels::LevelShape sizes_;
  Shape result_;
};

// Whether it makes or multiplies levels.
bool works_on_levels(const Op& op);

}  // namespace nbla::exec::plan
