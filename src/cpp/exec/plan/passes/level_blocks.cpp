#include "exec/plan/passes/level_blocks.hpp"

#include "core/host.hpp"
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "ops/level_blocks.hpp"
#include "schema/matmul.hpp"

namespace nbla::exec::plan {
namespace {

constexpr InputInfo block_packing_inputs[] = {
    {.name = "bytes", .role = Role::any}, {.name = "scales"}, {.name = "zeros", .optional = true}};
constexpr OpInfo block_packing_info{.class_name = "PackBlocks",
                                    .function_name = "pack_blocks",
                                    .inputs = block_packing_inputs,
                                    .internal = true};
constexpr InputInfo block_product_inputs[] = {
    {.name = "x"}, {.name = "weight"}, {.name = "bias", .optional = true}};
constexpr OpInfo block_product_info{.class_name = "BlockProduct",
                                    .function_name = "block_product",
                                    .inputs = block_product_inputs,
                                    .internal = true};

struct PackBlocks final : PackingOp {
  explicit PackBlocks(const kernels::BlockShape& shape) : shape(shape) {}

  void add_to(Fingerprint& fingerprint) const override {
    fingerprint.add(*this);
    fingerprint.add(static_cast<int64_t>(active_isa()));
  }
  const OpInfo& info() const override { return block_packing_info; }
  Types infer(const Values&) const override { return {{{kernels::block_packed_floats(shape)}}}; }
  void run(const Call& call) const override {
    kernels::pack_blocks(shape, block_weights(call), call.out[0].data());
  }

  kernels::BlockShape shape;
};

struct BlockProduct final : ProductOp {
  explicit BlockProduct(const kernels::BlockShape& shape) : shape(shape) {}

  const OpInfo& info() const override { return block_product_info; }
  Types infer(const Values& in) const override {
    return {{in[0].shape().with_dim(in[0].ndim() - 1, shape.columns)}};
  }
  int channel_axis(int ndim) const override { return ndim - 1; }
  std::optional<int> weights_channel_axis(int) const override { return std::nullopt; }
  int64_t packed_floats(const Call&) const override { return 0; }
  void pack(const Call&, float*) const override { NBLA_FAIL("blocks are packed already"); }
  int64_t workspace_with(const Call&, bool) const override { return 0; }
  void multiply(const Call& call, const kernels::Epilogue& epilogue, const float*) const override {
    kernels::block_gemm(shape, call.in[0].shape.count() / shape.depth, call.in[0].data(),
                        call.in[weights_input].data(), call.out[0].data(), epilogue);
  }
  double flops(const Call& call) const override { return 2.0 * call.out[0].shape.count() * shape.depth; }

  kernels::BlockShape shape;
};

}  // namespace

void multiply_blocks(Program& program) {
  if (!has_step<schema::DequantizeBlocks>(program)) return;
  const Uses uses(program);
  const std::vector<bool> steady = steady_values(program);
  const auto widening_of = [&](const Step& step) -> const Step* {
    if (!match<schema::MatMul>(&step) || step.stage != 0 || !steady[step.inputs[weights_input]] ||
        program.shape(step.inputs[0]).count() == 0)
      return nullptr;
    const Step* const widening = uses.producer(step.inputs[weights_input]);
    const bool fits =
        match<schema::DequantizeBlocks>(widening) && program.shape(widening->inputs[0])[2] % 4 == 0;
    return fits ? widening : nullptr;
  };
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const Step* const widening = widening_of(step);
    if (!widening) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    Values parts;
    for (const int input : widening->inputs) parts.push_back(rewriter.value(input));
    const kernels::BlockShape shape = describe_blocks(*match<schema::DequantizeBlocks>(widening),
                                                      parts[0].shape(), widening->inputs[2] != none);
    const Value packed = emit_all(std::make_shared<PackBlocks>(shape), parts)[0];
    const Values inputs{rewriter.value(step.inputs[0]), packed, rewriter.value(step.inputs[bias_input])};
    rewriter.replace(step.outputs[0], emit_all(std::make_shared<BlockProduct>(shape), inputs)[0]);
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
