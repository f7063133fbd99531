#include "exec/plan/passes/int8_products.hpp"

#include "exec/plan/passes/level_products.hpp"
#include "kernels/spans.hpp"
#include "ops/base/expressions.hpp"
#include "ops/convolution.hpp"
#include "ops/narrowing.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"

namespace nbla::exec::plan {
namespace {

using kernels::ActivationGroup, kernels::group_size;

constexpr InputInfo int8_packing_inputs[] = {{.name = "levels", .role = Role::any},
                                             {.name = "scales", .role = Role::any},
                                             {.name = "factors", .optional = true}};
constexpr OpInfo int8_packing_info{
    .class_name = "PackInt8", .function_name = "pack_int8", .inputs = int8_packing_inputs, .internal = true};

constexpr InputInfo int8_product_inputs[] = {{.name = "x"},
                                             {.name = "weight"},
                                             {.name = "bias", .optional = true},
                                             {.name = "addend", .optional = true}};
constexpr OpInfo quantizing_info{.class_name = "QuantizeRows",
                                 .function_name = "quantize_rows",
                                 .inputs = {int8_product_inputs, 1},
                                 .internal = true};
constexpr OpInfo int8_product_info{.class_name = "Int8Product",
                                   .function_name = "int8_product",
                                   .inputs = int8_product_inputs,
                                   .internal = true};

class PackInt8 final : public PackingOp {
 public:
  PackInt8(const GroupedWeights& weights, const WeightAxes& axes, Int8Form form)
      : weights_(weights), axes_(axes), form_(form) {}

  void add_to(Fingerprint& fingerprint) const override {
    const Layout& view = weights_.view;
    fingerprint.add(*this);
    fingerprint.add(Arguments{IntList(view.shape), view.strides,
                              IntList{view.offset, weights_.axis, axes_.columns, axes_.depth},
                              static_cast<int64_t>(form_), static_cast<int64_t>(active_isa())});
  }

  const OpInfo& info() const override { return int8_packing_info; }
  Types infer(const Values&) const override {
    const auto& floats = form_ == Int8Form::spans ? kernels::span_packed_floats : kernels::int8_packed_floats;
    return {{{floats(axes_.sizes(weights_.view.shape))}}};
  }
  void run(const Call& call) const override {
    const Reader reader{weights_.view,
                        axes_,
                        {weights_.source, weights_.axis},
                        call.in[0].data<int8_t>(),
                        call.in[1].data<uint16_t>()};
    const kernels::Int8Weights weights{Reader::find, &reader, weights_.view.strides[axes_.depth],
                                       call.has(2) ? call.in[2].data() : nullptr};
    const auto& pack = form_ == Int8Form::spans ? kernels::pack_for_spans : kernels::int8_pack;
    pack(axes_.sizes(weights_.view.shape), weights, call.out[0].data());
  }

 private:
  struct Reader {
    static kernels::Int8Weights::Group find(const void* context, int64_t column, int64_t tap,
                                            int64_t channel) {
      const auto& [view, axes, grouped, levels, scales] = *static_cast<const Reader*>(context);
      int64_t element =
          view.offset + column * view.strides[axes.columns] + channel * view.strides[axes.depth];
      for (int axis = view.shape.ndim() - 1; tap > 0; tap /= view.shape[axis--])
        element += tap % view.shape[axis] * view.strides[axis];
      return {levels + element, scales[grouped.scale_of(element)]};
    }

    const Layout& view;
    WeightAxes axes;
    GroupedShape grouped;
    const int8_t* levels;
    const uint16_t* scales;
  };

  GroupedWeights weights_;
  WeightAxes axes_;
  Int8Form form_;
};

Shape shape_in_spans(const Shape& x, int axis) { return x.with_dim(axis, kernels::SpanRow(x[axis]).floats); }

class QuantizeRows final : public KernelOp {
 public:
  QuantizeRows(int axis, Int8Form form, int terms) : axis_(axis), form_(form), terms_(terms) {}

  bool makes_spans_along(int axis) const { return form_ == Int8Form::spans && axis_ == axis; }

  const OpInfo& info() const override { return quantizing_info; }
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    if (form_ == Int8Form::spans) return {{shape_in_spans(x, axis_)}};
    return {{x.with_dim(axis_, terms_ * ceil_div(x[axis_], group_size) * kernels::activation_group_floats)}};
  }
  void arrange(Arrangement& arrangement) const override {
    const AxisOrder order = with_axis_last(arrangement.output_shape(0).ndim(), axis_);
    arrangement.require(0, order);
    arrangement.produce(0, order);
  }
  void run(const Call& call) const override {
    const Shape& x = call.in[0].shape;
    const int64_t depth = x[axis_], rows = x.count() / depth;
    if (form_ == Int8Form::spans)
      return kernels::quantize_to_spans(call.in[0].data(), rows, depth, call.out[0].data());
    kernels::quantize_rows(call.in[0].data(), rows, depth, terms_,
                           reinterpret_cast<ActivationGroup*>(call.out[0].data()));
  }

 private:
  int axis_;
  Int8Form form_;
  int terms_;
};

class Int8Product final : public KernelOp {
 public:
  // The levels come first.
  enum class Results { floats, levels, both };

  Int8Product(const FinishedProduct& finished, const Shape& weights, Int8Form form, bool adds_levels)
      : finished_(finished),
        weights_(weights),
        sizes_(WeightAxes::of(inner(), weights)->sizes(weights)),
        form_(form),
        adds_levels_(adds_levels) {}

  bool can_take_over(const QuantizeRows& quantizing, int rank) const {
    return form_ == Int8Form::spans && quantizing.makes_spans_along(inner().channel_axis(rank));
  }
  OpPtr giving(Results results) const {
    const auto copy = std::make_shared<Int8Product>(*this);
    copy->results_ = results;
    return copy;
  }

  const OpInfo& info() const override { return int8_product_info; }
  std::string label() const override {
    return finished_.label() + (results_ == Results::floats ? "" : " + QuantizeRows");
  }
  Types infer(const Values& in) const override {
    const Shape y = inner()
                        .infer({placeholder({with_channels(in[0].shape(), sizes_.depth)}),
                                placeholder({weights_}), in[bias]})[0]
                        .shape;
    Types types;
    if (results_ != Results::floats) types.push_back({shape_in_spans(y, inner().channel_axis(y.ndim()))});
    if (results_ != Results::levels) types.push_back({y});
    return types;
  }
  void arrange(Arrangement& arrangement) const override {
    const auto channels_last = [&](const Shape& x) {
      return with_axis_last(x.ndim(), inner().channel_axis(x.ndim()));
    };
    arrangement.require(0, channels_last(arrangement.input(0).shape));
    arrangement.require(addend, channels_last(arrangement.output_shape(0)));
    for (int i = 0; i < arrangement.output_count(); ++i)
      arrangement.produce(i, channels_last(arrangement.output_shape(0)));
  }
  void run(const Call& call) const override {
    const float* const x = call.in[0].data();
    const auto* const groups = reinterpret_cast<const ActivationGroup*>(x);
    const float* const packed = call.in[ProductOp::weights_input].data();
    const kernels::Epilogue epilogue = finished_.epilogue_for(call, bias, addend);
    const kernels::SpanResult y{results_ == Results::levels ? nullptr : call.out.back().data(),
                                results_ == Results::floats ? nullptr : call.out[0].data(), adds_levels_};
    if (const auto* args = inner().as<schema::ConvForward>()) {
      kernels::Conv conv = describe_conv(*args, call.in[0].shape, weights_, result_shape(call));
      conv.in_channels = sizes_.depth;
      if (multiplies_patches(inner(), weights_, form_))
        return kernels::span_patch_convolution(conv, x, packed, y, epilogue);
      if (form_ == Int8Form::spans) return kernels::span_convolution(conv, x, packed, y, epilogue);
      return kernels::int8_convolution(conv, groups, packed, y.floats, epilogue);
    }
    const int64_t rows = result_shape(call).count() / sizes_.columns;
    if (form_ == Int8Form::spans) return kernels::span_gemm(sizes_, rows, x, packed, y, epilogue);
    kernels::int8_gemm(sizes_, rows, groups, packed, y.floats, epilogue);
  }
  bool can_overwrite(int input, int output) const override {
    const bool is_levels = results_ != Results::floats && output == 0;
    return input == addend && is_levels == adds_levels_;
  }
  double flops(const Call& call) const override {
    return 2.0 * result_shape(call).count() * sizes_.taps * sizes_.depth;
  }

 private:
  static constexpr int bias = ProductOp::bias_input, addend = FinishedProduct::addend_input;

  const ProductOp& inner() const { return static_cast<const ProductOp&>(*finished_.product()); }
  Shape with_channels(const Shape& x, int64_t channels) const {
    return x.with_dim(inner().channel_axis(x.ndim()), channels);
  }
  Shape result_shape(const Call& call) const { return with_channels(call.out[0].shape, sizes_.columns); }

  FinishedProduct finished_;
  Shape weights_;
  kernels::Int8Shape sizes_;
  Int8Form form_;
  bool adds_levels_;
  Results results_ = Results::floats;
};

// The step that rounds this one's result, if that is worth taking over.
const Step* fusable_quantizing(const Program& program, const Uses& uses, const Step& step) {
  // A smaller result stays in the cache anyway, and its product is shared out more evenly among the threads
  // alone.
  constexpr int64_t least_fused_floats = 1 << 16;
  if (!is_int8_product(*step.op)) return nullptr;
  const Shape& result = program.shape(step.outputs[0]);
  if (result.count() < least_fused_floats) return nullptr;
  for (const Step* reader : uses.readers(step.outputs[0])) {
    if (&reader->op->info() == &quantizing_info && reader->stage == step.stage &&
        static_cast<const Int8Product&>(*step.op).can_take_over(static_cast<const QuantizeRows&>(*reader->op),
                                                                result.ndim()))
      return reader;
  }
  return nullptr;
}

// Whether float32 has a faster way for it than a direct sum. The limits were measured on Zen 3.
bool has_shortcut(const schema::ConvForward& args, const Shape& weights, const Shape& result, Int8Form form) {
  // Between so few channels the images take the time, and `fuse_tiles` may keep them in the cache.
  constexpr int64_t least_channels = 64;
  if (std::min(weights[0], weights[1]) < least_channels) return true;
  if (form == Int8Form::spans) return false;
  // In a large batch Winograd beats groups, unless much of its tiles lies outside the image.
  constexpr int64_t tile = 4;
  constexpr double least_filled = 0.8;
  if (result.ndim() < 4) return false;
  double filled = 1;
  for (int axis = result.ndim() - 2; axis < result.ndim(); ++axis) {
    if (args.stride[axis - 2] != 1 || weights[axis] < 3) return false;
    filled *= static_cast<double>(result[axis]) / round_up(result[axis], tile);
  }
  return filled >= least_filled;
}

}  // namespace

std::optional<WeightAxes> WeightAxes::of(const Op& product, const Shape& weights) {
  const int rank = weights.ndim();
  if (product.as<schema::MatMul>() && weights.count(0, rank - 2) == 1)
    return WeightAxes{rank - 1, rank - 2, rank};
  const auto* convolution = product.as<schema::ConvForward>();
  return convolution && convolution->group == 1 ? std::optional(WeightAxes{0, 1, 2}) : std::nullopt;
}

kernels::Int8Shape WeightAxes::sizes(const Shape& weights) const {
  return {weights[columns], weights.count(first_tap, weights.ndim()), weights[depth]};
}

Int8Form int8_form(bool allows_spans) {
  return allows_spans && kernels::has_span_kernels() ? Int8Form::spans : Int8Form::groups;
}

bool int8_pays(const Op& product, const Shape& weights, const Shape& result, Int8Form form) {
  const std::optional<WeightAxes> axes = WeightAxes::of(product, weights);
  if (!axes || weights.count() < least_rounded_weights) return false;
  // Fewer columns would leave too much of a panel empty.
  if (multiplies_patches(product, weights, form)) return weights[0] > kernels::span_unit * 3 / 4;
  const auto* convolution = product.as<schema::ConvForward>();
  if (convolution && has_shortcut(*convolution, weights, result, form)) return false;
  // For one row of the result, in multiply-adds of floats. Groups and panels are padded, and the pixels that
  // a stride skips are rounded too.
  const double speedup = form == Int8Form::spans ? 3 : 2;
  const int64_t panel_width = form == Int8Form::spans ? kernels::span_unit : 16;
  double rounding_cost = 24;
  for (const int64_t stride : convolution ? convolution->stride : IntList()) rounding_cost *= stride;
  const auto [columns, taps, depth] = axes->sizes(weights);
  return round_up(depth, group_size) * (taps * round_up(columns, panel_width) / speedup + rounding_cost) <
         weights.count();
}

bool multiplies_patches(const Op& product, const Shape& weights, Int8Form form) {
  return form == Int8Form::spans && product.as<schema::ConvForward>() && rounds_patches(weights, 1);
}

bool GroupedWeights::sums_along_groups(const WeightAxes& axes) const {
  const GroupedShape grouped(source, axis);
  const int64_t block = grouped.depth * grouped.inner;
  if (view.shape[axes.depth] != grouped.depth || view.strides[axes.depth] != grouped.inner) return false;
  int64_t farthest_start = view.offset % block;  // within a block
  for (int i = 0; i < view.shape.ndim(); ++i) {
    if (view.strides[i] < 0) return false;
    if (i != axes.depth) farthest_start += view.strides[i] % block * (view.shape[i] - 1);
  }
  return farthest_start < grouped.inner;
}

Value pack_int8(const GroupedWeights& weights, const WeightAxes& axes, Int8Form form, const Value& levels,
                const Value& scales, const Value& factors) {
  return emit_all(std::make_shared<PackInt8>(weights, axes, form), {levels, scales, factors})[0];
}

Value pack_for_patches(const Value& filters, const Value& factors) {
  const Shape matrix{filters.shape()[0], filters.shape().count(1, 4)};
  const Values parts = narrowed(reshape(transpose(filters, {0, 2, 3, 1}), matrix), Precision::int8, 1);
  return pack_int8({matrix, 1, Layout::dense(matrix)}, {.columns = 0, .depth = 1, .first_tap = 2},
                   Int8Form::spans, parts[0], parts[1], factors);
}

Value quantize_rows(const Value& x, int channel_axis, Int8Form form, int terms) {
  return emit_all(std::make_shared<QuantizeRows>(channel_axis, form, terms), {x})[0];
}

Value multiply_in_int8(const FinishedProduct& product, const Shape& weights, Int8Form form,
                       const Values& inputs, bool adds_levels) {
  return emit_all(std::make_shared<Int8Product>(product, weights, form, adds_levels), inputs)[0];
}

void fuse_quantizing(Program& program) {
  const Uses uses(program);
  for (Step& step : program.steps) {
    const Step* const quantizing = fusable_quantizing(program, uses, step);
    if (!quantizing) continue;
    const int floats = step.outputs[0], levels = quantizing->outputs[0];
    const bool needs_floats = !uses.only_reader(floats);
    step.op = static_cast<const Int8Product&>(*step.op).giving(needs_floats ? Int8Product::Results::both
                                                                            : Int8Product::Results::levels);
    step.outputs = needs_floats ? Ids{levels, floats} : Ids{levels};
    program.steps[quantizing - program.steps.data()].outputs.clear();  // which makes it dead code
  }
}

bool is_int8_product(const Op& op) { return &op.info() == &int8_product_info; }

Precision precision_of(const Op& op) {
  if (is_int8_product(op) || &op.info() == &quantizing_info || works_on_levels(op)) return Precision::int8;
  const auto* product = dynamic_cast<const FinishedProduct*>(&op);
  return product ? product->finish().precision : Precision::float32;
}

}  // namespace nbla::exec::plan
