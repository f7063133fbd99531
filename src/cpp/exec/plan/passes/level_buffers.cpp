#include "exec/plan/passes/level_buffers.hpp"

namespace nbla::exec::plan {
namespace {

constexpr InputInfo quantizing_inputs[] = {
    {.name = "x"}, {.name = "divisor"}, {.name = "zero"}, {.name = "scale"}};
constexpr OpInfo level_quantizing_info{.class_name = "QuantizeToLevels",
                                       .function_name = "quantize_to_levels",
                                       .inputs = quantizing_inputs,
                                       .internal = true};
constexpr OpInfo rounding_info{.class_name = "RoundToGrid",
                               .function_name = "round_to_grid",
                               .inputs = {quantizing_inputs, 1},
                               .internal = true};
constexpr OpInfo dequantizing_info{.class_name = "DequantizeLevels",
                                   .function_name = "dequantize_levels",
                                   .inputs = {quantizing_inputs, 1},
                                   .internal = true};
constexpr OpInfo pooling_info{.class_name = "MaxPoolLevels",
                              .function_name = "max_pool_levels",
                              .inputs = {quantizing_inputs, 1},
                              .internal = true};
constexpr OpInfo lookup_info{.class_name = "LookUpLevels",
                             .function_name = "look_up_levels",
                             .inputs = {quantizing_inputs, 1},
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

  const OpInfo& info() const override { return level_quantizing_info; }
  Types infer(const Values& in) const override { return {{{level_layout(in[0].shape(), axis_).floats()}}}; }
  void arrange(Arrangement& arrangement) const override {
    const Layout& x = arrangement.input(0);
    if (plane_of(x) == 1) arrangement.require(0, with_axis_last(x.shape.ndim(), axis_));
  }
  void run(const Call& call) const override {
    const View& x = call.in[0];
    const kernels::LevelRule rule{*call.in[1].data(), *call.in[2].data(), highest_, *call.in[3].data()};
    kernels::quantize_to_levels(x.data(), level_layout(x.shape, axis_), plane_of(x), rule,
                                call.out[0].data());
  }

 private:
  // The planes of a picture's colours are read as they are.
  int64_t plane_of(const Layout& x) const {
    const bool is_picture = kernels::level_words(x.shape[axis_]) == 1 && x.is_contiguous();
    return is_picture ? x.shape.count(axis_ + 1, x.shape.ndim()) : 1;
  }

  int axis_;
  float highest_;
};

struct DequantizeLevels final : KernelOp {
  DequantizeLevels(const Shape& shape, int axis) : shape(shape), axis(axis) {}

  const OpInfo& info() const override { return dequantizing_info; }
  Types infer(const Values&) const override { return {{shape}}; }
  void arrange(Arrangement& arrangement) const override {
    arrangement.produce(0, with_axis_last(shape.ndim(), axis));
  }
  void run(const Call& call) const override {
    kernels::dequantize_levels(call.in[0].data(), level_layout(shape, axis), call.out[0].data());
  }

  Shape shape;
  int axis;
};

struct MaxPoolLevels final : KernelOp {
  MaxPoolLevels(const kernels::Conv& window, const Shape& x, const Shape& y)
      : window(window), source(level_layout(x, 1)), result(level_layout(y, 1)) {}

  const OpInfo& info() const override { return pooling_info; }
  Types infer(const Values&) const override { return {{{result.floats()}}}; }
  void run(const Call& call) const override {
    kernels::level_max_pool(window, source.rows_in(call.in[0].data()), call.out[0].data());
  }

  kernels::Conv window;
  kernels::LevelBufferLayout source, result;
};

struct LookUpLevels final : KernelOp {
  LookUpLevels(const kernels::LevelBufferLayout& layout, const kernels::LevelTable& table,
               const kernels::LevelGrid& grid)
      : layout(layout), table(table), grid(grid) {}

  const OpInfo& info() const override { return lookup_info; }
  Types infer(const Values& in) const override { return {in[0].type()}; }
  void run(const Call& call) const override {
    kernels::look_up_levels(call.in[0].data(), layout, table, grid, call.out[0].data());
  }
  bool can_overwrite(int, int) const override { return true; }

  kernels::LevelBufferLayout layout;
  kernels::LevelTable table;
  kernels::LevelGrid grid;
};

}  // namespace

kernels::LevelBufferLayout level_layout(const Shape& shape, int channel_axis) {
  return {shape.count() / shape[channel_axis], shape[channel_axis]};
}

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

Value dequantize_levels(const Value& buffer, const Shape& shape, int channel_axis) {
  return emit_all(std::make_shared<DequantizeLevels>(shape, channel_axis), {buffer})[0];
}

Value max_pool_levels(const Value& buffer, const kernels::Conv& window, const Shape& x, const Shape& y) {
  return emit_all(std::make_shared<MaxPoolLevels>(window, x, y), {buffer})[0];
}

Value look_up_levels(const Value& buffer, const kernels::LevelBufferLayout& layout,
                     const kernels::LevelTable& table, const kernels::LevelGrid& grid) {
  return emit_all(std::make_shared<LookUpLevels>(layout, table, grid), {buffer})[0];
}

bool uses_level_buffer(const Op& op) {
  return &op.info() == &level_quantizing_info || &op.info() == &dequantizing_info ||
         &op.info() == &pooling_info || &op.info() == &lookup_info;
}

}  // namespace nbla::exec::plan
