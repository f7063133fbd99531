#include "exec/plan/passes/products.hpp"

#include "exec/plan/passes/int8_products.hpp"
#include "ops/base/chain.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int weights = ProductOp::weights_input, bias = ProductOp::bias_input;

constexpr InputInfo inputs[] = {{.name = "x"},
                                {.name = "weight"},
                                {.name = "bias", .optional = true},
                                {.name = "addend", .optional = true}};
constexpr OpInfo description{
    .class_name = "FinishedProduct", .function_name = "product", .inputs = inputs, .internal = true};

}  // namespace

bool is_per_channel(const ProductOp& product, const Shape& result, const Shape& operand) {
  const int axis = product.channel_axis(result.ndim()) - result.ndim();
  return operand.ndim() >= -axis && operand.ndim() <= result.ndim() &&
         operand.dim(axis) == result.dim(axis) && operand.count() == result.dim(axis);
}

std::vector<bool> steady_values(const Program& program) {
  std::vector<bool> steady(program.types.size());
  for (const auto& [value, tensor] : program.constants) steady[value] = true;
  // Later stages are left alone, so that whatever is steady can be worked out as the pass begins.
  for (const Load& load : program.stages[0].loads) steady[load.value] = load.steady;
  for (const Step& step : program.steps) {
    const bool follows =
        step.stage == 0 &&
        std::ranges::all_of(step.inputs, [&](int input) { return input == none || steady[input]; }) &&
        !step.op->info().random && !multiplies_by_weights(step);
    for (const int output : step.outputs) steady[output] = follows;
  }
  return steady;
}

const FinishedProduct* as_finished_product(const Step* step) {
  const bool is_one = step && &step->op->info() == &description;
  return is_one ? static_cast<const FinishedProduct*>(step->op.get()) : nullptr;
}

std::optional<FinishedProduct> finished_product(const Step& step) {
  if (const auto* op = as_finished_product(&step)) return *op;
  return as_product(&step) ? std::optional(FinishedProduct(step.op, {})) : std::nullopt;
}

bool multiplies_by_weights(const Step& step) {
  return as_finished_product(&step) || is_int8_product(*step.op) || as_product(&step);
}

const OpInfo& FinishedProduct::info() const { return description; }

Types FinishedProduct::infer(const Values& in) const {
  return product_->infer(
      {in[0], finish_.packed_from ? placeholder({*finish_.packed_from}) : in[weights], in[bias]});
}

void FinishedProduct::arrange(Arrangement& arrangement) const {
  const Shape& result = arrangement.output_shape(0);
  const AxisOrder order = with_axis_last(result.ndim(), inner().channel_axis(result.ndim()));
  const Types types{{result}};
  const Layout dense_weights = Layout::dense(finish_.packed_from.value_or(Shape()));
  Arrangement own({&arrangement.input(0), finish_.packed_from ? &dense_weights : &arrangement.input(weights)},
                  types);
  inner().arrange(own);
  for (const int input : {0, weights}) {
    const std::optional<Layout> conversion = own.conversion(input);
    conversion ? arrangement.require(input, conversion->order()) : arrangement.accept_any(input);
  }
  arrangement.require(addend_input, order);
  arrangement.produce(0, order);
}

Call FinishedProduct::unpacked(Call call) const {
  if (finish_.packed_from)
    call.in[weights] = View(Layout::dense(*finish_.packed_from), DType::float32, nullptr);
  return call;
}

int64_t FinishedProduct::workspace(const Call& call) const {
  return inner().workspace_with(unpacked(call), finish_.packed_from.has_value());
}

kernels::Epilogue FinishedProduct::epilogue_for(const Call& call, int bias, int addend) const {
  kernels::Epilogue epilogue = finish_.epilogue;
  if (call.has(bias)) epilogue.bias = call.in[bias].data();
  if (call.has(addend)) epilogue.addend = call.in[addend].data();
  if (finish_.activation) {
    const Chain::Instruction& formula =
        static_cast<const ChainOp&>(*finish_.activation).chain().instructions[0];
    epilogue.activation = formula.loop();
    epilogue.activation_formula = formula.formula;
  }
  return epilogue;
}

void FinishedProduct::run(const Call& call) const {
  const kernels::Epilogue epilogue = epilogue_for(call, bias, addend_input);
  if (finish_.packed_from) return inner().multiply(unpacked(call), epilogue, call.in[weights].data());
  inner().multiply(call, epilogue, nullptr);
}

}  // namespace nbla::exec::plan
