#include "exec/plan/passes/level_products.hpp"

#include "core/host.hpp"
#include "ops/convolution.hpp"
#include "schema/convolution.hpp"

namespace nbla::exec::plan {
namespace {

constexpr InputInfo quantizing_inputs[] = {
    {.name = "x"}, {.name = "divisor"}, {.name = "zero"}, {.name = "scale"}};
constexpr OpInfo quantizing_info{.class_name = "QuantizeToLevels",
                                 .function_name = "quantize_to_levels",
                                 .inputs = quantizing_inputs,
                                 .internal = true};
constexpr OpInfo rounding_info{.class_name = "RoundToGrid",
                               .function_name = "round_to_grid",
                               .inputs = {quantizing_inputs, 1},
                               .internal = true};
constexpr InputInfo packing_inputs[] = {
    {.name = "levels", .role = Role::any}, {.name = "zeros"}, {.name = "scales"}};
constexpr OpInfo packing_info{
    .class_name = "PackLevels", .function_name = "pack_levels", .inputs = packing_inputs, .internal = true};
constexpr InputInfo product_inputs[] = {
    {.name = "x"}, {.name = "weight"}, {.name = "bias", .optional = true}};
constexpr OpInfo product_info{.class_name = "LevelProduct",
                              .function_name = "level_product",
                              .inputs = product_inputs,
                              .internal = true};

struct RoundToGrid final : KernelOp {
  explicit RoundToGrid(const kernels::LevelGrid& grid) : grid(grid) {}

  const OpInfo& info() const override { return rounding_info; }
  Types infer(const Values& in) const override { return {in[0].type()}; }
  void arrange(Arrangement& arrangement) const override {
    const AxisOrder order = arrangement.input(0).order();
    arrangement.require(0, order);
    arrangement.produce(0, order);
  }
  void run(const Call& call) const override {
    kernels::round_to_grid(call.in[0].data(), call.in[0].shape.count(), grid, call.out[0].data());
  }
  bool can_overwrite(int, int) const override { return true; }

  kernels::LevelGrid grid;
};

class QuantizeToLevels final : public KernelOp {
 public:
  QuantizeToLevels(int axis, float highest) : axis_(axis), highest_(highest) {}

  const OpInfo& info() const override { return quantizing_info; }
  Types infer(const Values& in) const override {
    return {{in[0].shape().with_dim(axis_, kernels::level_row_floats(in[0].dim(axis_)))}};
  }
  void arrange(Arrangement& arrangement) const override {
    const AxisOrder order = with_axis_last(arrangement.output_shape(0).ndim(), axis_);
    arrangement.require(0, order);
    arrangement.produce(0, order);
  }
  void run(const Call& call) const override {
    const Shape& x = call.in[0].shape;
    const kernels::LevelRule rule{*call.in[1].data(), *call.in[2].data(), highest_, *call.in[3].data()};
    kernels::quantize_to_levels(call.in[0].data(), x.count() / x[axis_], x[axis_], rule, call.out[0].data());
  }

 private:
  int axis_;
  float highest_;
};

// How to read an array of levels.
struct LevelSource {
  kernels::Int8Shape sizes() const { return axes.sizes(view.shape); }

  // `allocate` gives memory for a number of floats.
  void pack(const View& levels, const View& zeros, const View& scales, auto allocate) const {
    const kernels::LevelWeights weights{.levels = levels.data<uint8_t>() + view.offset,
                                        .is_signed = levels.dtype == DType::int8,
                                        .column_stride = view.strides[axes.columns],
                                        .depth_stride = view.strides[axes.depth],
                                        .zeros = zeros.data(),
                                        .scales = scales.data(),
                                        .zero_stride = zeros.shape.count() > 1,
                                        .scale_stride = scales.shape.count() > 1};
    std::vector<int64_t> excess_ends(kernels::level_panel_count(sizes()));
    const kernels::LevelPacking packing = kernels::plan_level_packing(sizes(), weights, excess_ends.data());
    kernels::pack_levels(sizes(), weights, packing,
                         allocate(kernels::level_packed_floats(sizes(), &packing)));
  }

  Layout view;
  WeightAxes axes;
};

struct PackLevels final : PackingOp {
  explicit PackLevels(const LevelSource& source) : source(source) {}

  void add_to(Fingerprint& fingerprint) const override {
    const auto& [view, axes] = source;
    fingerprint.add(*this);
    fingerprint.add(Arguments{IntList(view.shape), view.strides,
                              IntList{view.offset, axes.columns, axes.depth},
                              static_cast<int64_t>(active_isa())});
  }
  const OpInfo& info() const override { return packing_info; }
  Types infer(const Values&) const override {
    return {{{kernels::level_packed_floats(source.sizes(), nullptr)}}};
  }
  void run(const Call& call) const override {
    source.pack(call.in[0], call.in[1], call.in[2], [&](int64_t) { return call.out[0].data(); });
  }

  LevelSource source;
};

struct PackLevelsCompactly final : ValueShapedOp {
  explicit PackLevelsCompactly(const LevelSource& source) : source(source) {}

  const OpInfo& info() const override { return packing_info; }
  Tensors compute(const Tensors& in) const override {
    const Tensor levels = in[0].contiguous(), zeros = in[1].contiguous(), scales = in[2].contiguous();
    const KernelScope scope(levels.shape.count(), KernelScope::may_stop_it);
    Tensor packed;
    source.pack(levels, zeros, scales, [&](int64_t floats) {
      packed = Tensor::empty(Layout::dense({floats}), DType::float32);
      return packed.data();
    });
    return {packed};
  }

  LevelSource source;
};

}  // namespace

Value round_to_grid(const Value& x, const kernels::LevelGrid& grid) {
  return emit_all(std::make_shared<RoundToGrid>(grid), {x})[0];
}

const kernels::LevelGrid* grid_of(const Step* step) {
  return step && &step->op->info() == &rounding_info ? &static_cast<const RoundToGrid&>(*step->op).grid
                                                     : nullptr;
}

Value quantize_to_levels(const Value& x, int channel_axis, float highest, const Value& divisor,
                         const Value& zero, const Value& scale) {
  return emit_all(std::make_shared<QuantizeToLevels>(channel_axis, highest), {x, divisor, zero, scale})[0];
}

Value pack_levels(const Value& levels, const Layout& view, const WeightAxes& axes, const Value& zeros,
                  const Value& scales) {
  return emit_all(std::make_shared<PackLevels>(LevelSource{view, axes}), {levels, zeros, scales})[0];
}

OpPtr compact_level_packing(const OpPtr& op) {
  const auto* packing = dynamic_cast<const PackLevels*>(op.get());
  return packing ? std::make_shared<PackLevelsCompactly>(packing->source) : nullptr;
}

const LevelProduct* LevelProduct::of(const Op& op) {
  return &op.info() == &product_info ? static_cast<const LevelProduct*>(&op) : nullptr;
}

const OpInfo& LevelProduct::info() const { return product_info; }

void LevelProduct::arrange(Arrangement& arrangement) const {
  const auto channels_last = [&](int ndim) { return with_axis_last(ndim, channel_axis(ndim)); };
  arrangement.require(0, channels_last(arrangement.input(0).shape.ndim()));
  arrangement.produce(0, channels_last(result_.ndim()));
}

void LevelProduct::multiply(const Call& call, const kernels::Epilogue& epilogue, const float*) const {
  const float *const x = call.in[0].data(), *const packed = call.in[weights_input].data();
  float* const y =
      results.are_integers ? reinterpret_cast<float*>(call.out[0].data<int32_t>()) : call.out[0].data();
  if (!convolution_)
    return kernels::level_gemm(sizes_, result_.count() / sizes_.columns, x, packed, y, results, epilogue);
  const Shape images = call.in[0].shape.with_dim(1, sizes_.depth);
  const kernels::Conv conv =
      describe_conv(*convolution_->as<schema::ConvForward>(), images, weights_, result_);
  kernels::level_convolution(conv, x, packed, y, results, epilogue);
}

bool works_on_levels(const Op& op) {
  const auto* finished = dynamic_cast<const FinishedProduct*>(&op);
  return &op.info() == &quantizing_info || LevelProduct::of(finished ? *finished->product() : op);
}

}  // namespace nbla::exec::plan
