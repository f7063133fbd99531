#include "exec/plan/passes/level_products.hpp"

#include "core/host.hpp"

namespace nbla::exec::plan {
namespace {

constexpr InputInfo level_packing_inputs[] = {
    {.name = "levels", .role = Role::any}, {.name = "zeros"}, {.name = "scales"}};
constexpr OpInfo level_packing_info{.class_name = "PackLevels",
                                    .function_name = "pack_levels",
                                    .inputs = level_packing_inputs,
                                    .internal = true};
constexpr InputInfo level_product_inputs[] = {
    {.name = "x"}, {.name = "weight"}, {.name = "bias", .optional = true}};
constexpr OpInfo level_product_info{.class_name = "LevelProduct",
                                    .function_name = "level_product",
                                    .inputs = level_product_inputs,
                                    .internal = true};

kernels::LevelWeights weights_in(const LevelSource& source, const View& levels, const View& zeros,
                                 const View& scales) {
  return {.levels = levels.data<uint8_t>() + source.view.offset,
          .is_signed = levels.dtype == DType::int8,
          .column_stride = source.view.strides[source.axes.columns],
          .depth_stride = source.view.strides[source.axes.depth],
          .zeros = zeros.data(),
          .scales = scales.data(),
          .zero_stride = zeros.shape.count() > 1,
          .scale_stride = scales.shape.count() > 1};
}

// `allocate` gives memory for a number of floats.
void pack_weights_as(const kernels::LevelShape& sizes, const kernels::LevelWeights& weights, auto allocate) {
  if (is_depthwise(sizes))
    return kernels::pack_level_depthwise(sizes, weights, allocate(kernels::level_depthwise_floats(sizes)));
  std::vector<int64_t> excess_ends(kernels::level_panel_count(sizes));
  const kernels::LevelPacking packing = kernels::plan_level_packing(sizes, weights, excess_ends.data());
  kernels::pack_levels(sizes, weights, packing, allocate(kernels::level_packed_floats(sizes, &packing)));
}

struct PackLevels final : PackingOp {
  explicit PackLevels(const LevelSource& source) : source(source) {}

  void add_to(Fingerprint& fingerprint) const override {
    const auto& [view, axes, groups] = source;
    fingerprint.add(*this);
    fingerprint.add(Arguments{IntList(view.shape), view.strides,
                              IntList{view.offset, axes.columns, axes.depth, groups},
                              static_cast<int64_t>(active_isa())});
  }
  const OpInfo& info() const override { return level_packing_info; }
  Types infer(const Values&) const override {
    const kernels::LevelShape sizes = source.sizes();
    return {{{is_depthwise(sizes) ? kernels::level_depthwise_floats(sizes)
                                  : kernels::level_packed_floats(sizes, nullptr)}}};
  }
  void run(const Call& call) const override {
    pack_weights_as(source.sizes(), weights_in(source, call.in[0], call.in[1], call.in[2]),
                    [&](int64_t) { return call.out[0].data(); });
  }

  LevelSource source;
};

struct PackLevelsCompactly final : ValueShapedOp {
  explicit PackLevelsCompactly(const LevelSource& source) : source(source) {}

  const OpInfo& info() const override { return level_packing_info; }
  Tensors compute(const Tensors& in) const override {
    const Tensor levels = in[0].contiguous(), zeros = in[1].contiguous(), scales = in[2].contiguous();
    const KernelScope scope(levels.shape.count(), KernelScope::may_stop_it);
    Tensor packed;
    pack_weights_as(source.sizes(), weights_in(source, levels, zeros, scales), [&](int64_t floats) {
      packed = Tensor::empty(Layout::dense({floats}), DType::float32);
      return packed.data();
    });
    return {packed};
  }

  LevelSource source;
};

}  // namespace

kernels::LevelShape LevelSource::sizes() const {
  const auto own = axes.sizes(view.shape);
  return {own.columns, own.taps, own.depth, groups};
}

Value pack_levels(const Value& levels, const LevelSource& source, const Value& zeros, const Value& scales) {
  return emit_all(std::make_shared<PackLevels>(source), {levels, zeros, scales})[0];
}

OpPtr compact_level_packing(const OpPtr& op) {
  const auto* packing = dynamic_cast<const PackLevels*>(op.get());
  return packing ? std::make_shared<PackLevelsCompactly>(packing->source) : nullptr;
}

const LevelProduct* LevelProduct::of(const Op& op) {
  return &op.info() == &level_product_info ? static_cast<const LevelProduct*>(&op) : nullptr;
}

const OpInfo& LevelProduct::info() const { return level_product_info; }

Types LevelProduct::infer(const Values&) const {
  if (results.last_grid.step == 0) return {{result_, results.are_integers ? DType::int32 : DType::float32}};
  return {{{level_layout(result_, channel_axis(result_.ndim())).floats()}}};
}

void LevelProduct::arrange(Arrangement& arrangement) const {
  const int ndim = arrangement.output_shape(0).ndim();
  arrangement.produce(0, with_axis_last(ndim, channel_axis(ndim)));
}

void LevelProduct::multiply(const Call& call, const kernels::Epilogue& epilogue, const float*) const {
  const float* const packed = call.in[weights_input].data();
  float* const y =
      results.are_integers ? reinterpret_cast<float*>(call.out[0].data<int32_t>()) : call.out[0].data();
  const kernels::LevelRows x = source_.rows_in(call.in[0].data());
  if (!convolution_) return kernels::level_gemm(sizes_, source_.rows, x, packed, y, results, epilogue);
  if (is_depthwise(sizes_))
    return kernels::level_depthwise(*convolution_, x, packed, y, results.last_grid, epilogue);
  kernels::level_convolution(*convolution_, x, packed, y, results, epilogue);
}

bool works_on_levels(const Op& op) {
  const auto* finished = dynamic_cast<const FinishedProduct*>(&op);
  return uses_level_buffer(op) || LevelProduct::of(finished ? *finished->product() : op);
}

}  // namespace nbla::exec::plan
