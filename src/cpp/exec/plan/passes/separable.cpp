#include "kernels/separable.hpp"

#include <array>

#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/convolution.hpp"
#include "schema/convolution.hpp"

namespace nbla::exec::plan {
namespace {

// A convolution of images with packed weights.
struct Layer {
  const Step* step;  // valid only during the pass
  FinishedProduct op;
  kernels::Conv conv;
  Shape result;
};

// The one before the depthwise one, that itself, and the one after it.
using Layers = std::array<std::optional<Layer>, 3>;

std::optional<Layer> as_layer(const Program& program, const Step* step) {
  const auto* op = as_finished_product(step);
  const auto* args = op ? op->product()->as<schema::ConvForward>() : nullptr;
  if (!args || !op->finish().packed_from || args->shape.size() != 4) return std::nullopt;
  const Shape &x = program.shape(step->inputs[0]), &y = program.shape(step->outputs[0]);
  return Layer{step, *op, describe_conv(*args, x, *op->finish().packed_from, y), y};
}

const Layer& first_of(const Layers& layers) { return *layers[layers[0] ? 0 : 1]; }
const Layer& last_of(const Layers& layers) { return *layers[layers[2] ? 2 : 1]; }

bool pays(const Layers& layers) {
  const auto shape = [&](int i) { return kernels::SeparableLayer{layers[i] ? &layers[i]->conv : nullptr}; };
  return (layers[0] || layers[2]) && kernels::separable_pays({shape(0), shape(1), shape(2)});
}

// Its inputs are the image, and then each layer's weights, bias and addend.
class SeparableConvolution final : public KernelOp {
 public:
  static constexpr int weights = ProductOp::weights_input, bias = ProductOp::bias_input,
                       addend = FinishedProduct::addend_input;
  static constexpr int input_of(int layer, int input) { return layer * addend + input; }

  explicit SeparableConvolution(Layers layers) : layers_(std::move(layers)) {}

  const OpInfo& info() const override { return description; }
  std::string label() const override {
    std::string label;
    for (const auto& layer : layers_) {
      if (layer) label += (label.empty() ? "" : " > ") + layer->op.label();
    }
    return label;
  }
  Types infer(const Values&) const override { return {{last_of(layers_).result}}; }
  void arrange(Arrangement& arrangement) const override {
    const AxisOrder channels_last = with_axis_last(4, 1);
    arrangement.require(0, channels_last);
    for (int layer = 0; layer < 3; ++layer) arrangement.require(input_of(layer, addend), channels_last);
    arrangement.produce(0, channels_last);
  }
  void run(const Call& call) const override {
    kernels::separable_forward({bound(call, 0), bound(call, 1), bound(call, 2)}, call.in[0].data(),
                               call.out[0].data());
  }
  bool can_overwrite(int input, int) const override { return input == input_of(layers_[2] ? 2 : 1, addend); }
  double flops(const Call&) const override {
    double flops = 0;
    for (const auto& layer : layers_) {
      if (layer) flops += convolution_flops(*layer->op.finish().packed_from, layer->result);
    }
    return flops;
  }

 private:
  kernels::SeparableLayer bound(const Call& call, int layer) const {
    if (!layers_[layer]) return {};
    return {&layers_[layer]->conv, call.in[input_of(layer, weights)].data(),
            layers_[layer]->op.epilogue_for(call, input_of(layer, bias), input_of(layer, addend))};
  }

  static constexpr InputInfo inputs[] = {{.name = "x"},
                                         {.name = "operands", .optional = true, .variadic = true}};
  static constexpr OpInfo description{.class_name = "SeparableConvolution",
                                      .function_name = "separable_convolution",
                                      .inputs = inputs,
                                      .internal = true};

  Layers layers_;
};

Value emit_fused(const Layers& layers, const Rewriter& rewriter) {
  Values inputs{rewriter.value(first_of(layers).step->inputs[0])};
  for (const auto& layer : layers) {
    for (int i = SeparableConvolution::weights; i <= SeparableConvolution::addend; ++i) {
      inputs.push_back(layer && i < layer->step->inputs.size() ? rewriter.value(layer->step->inputs[i])
                                                               : Value());
    }
  }
  return emit_all(std::make_shared<SeparableConvolution>(layers), inputs)[0];
}

}  // namespace

void fuse_separable(Program& program) {
  const Uses uses(program);
  // The step that alone reads this one's result, and as its image.
  const auto successor = [&](const Step* step) {
    const Step* next = step ? uses.only_reader(step->outputs[0]) : nullptr;
    return next && next->inputs[0] == step->outputs[0] ? next : nullptr;
  };
  std::unordered_map<const Step*, Layers> fusions;  // by their last step, whose place they take
  for (const Step& step : program.steps) {
    const std::optional<Layer> middle = as_layer(program, &step);
    if (!middle) continue;
    const Step* previous = uses.producer(step.inputs[0]);
    const bool is_free = successor(previous) == &step && !fusions.contains(previous);
    const std::optional<Layer> before = as_layer(program, is_free ? previous : nullptr),
                               after = as_layer(program, successor(&step));
    for (const Layers& layers :
         {Layers{before, middle, after}, Layers{before, middle, {}}, Layers{{{}, middle, after}}}) {
      if (!pays(layers)) continue;
      fusions.emplace(last_of(layers).step, layers);
      break;
    }
  }
  if (fusions.empty()) return;

  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    if (const auto fusion = fusions.find(&step); fusion != fusions.end()) {
      rewriter.stand_in_for(step);
      rewriter.replace(step.outputs[0], emit_fused(fusion->second, rewriter));
    } else {
      rewriter.keep(step);
    }
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
