#include "cuda/self_check.hpp"

#include "core/host.hpp"
#include "cuda/compiler.hpp"
#include "cuda/fusion_checks.hpp"
#include "cuda/graphs.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn.hpp"
#include "cuda/trial.hpp"
#include "exec/eager.hpp"
#include "exec/plan/passes/chain_tails.hpp"
#include "ops/base/chain_storage.hpp"
#include "ops/base/expressions.hpp"
#include "schema/arithmetic.hpp"
#include "schema/convolution.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/reduction.hpp"
#include "schema/softmax.hpp"

namespace nbla::cuda {
namespace {

using kernels::ConvPass;
using Computation = FunctionRef<Value()>;

Tensor result_on(Target target, Computation compute) {
  exec::EagerBuilder builder(target);
  const Builder::Scope scope(builder);
  return exec::to_tensor(compute()).on(nullptr).contiguous();
}

// Raises if a computation differs between the GPU and the CPU.
class Checker {
 public:
  Checker(Gpu& gpu, bool half) : target_{&gpu, half} {}

  void operator()(const char* what, Computation compute) const {
    const auto difference = first_difference(result_on(target_, compute), result_on({}, compute),
                                             Gpu::precision_of(target_.half));
    NBLA_REQUIRE(!difference, "{}{} {}", what, target_.half ? " in half precision" : "", *difference);
  }

 private:
  Target target_;
};

void check_products(const Checker& check) {
  // Each operand is part of a larger array on the device, in both orientations.
  const auto operand = [](int64_t rows, int64_t columns, bool transposed) {
    const Value stored = noise({3, transposed ? columns : rows, (transposed ? rows : columns) + 8}) + 0;
    const Value part = slice(stored, 2, 4, stored.dim(2) - 8);
    return transposed ? move_axis(part, 1, 2) : part;
  };
  for (const bool a_transposed : {false, true}) {
    for (const bool b_transposed : {false, true}) {
      check("a matrix product by cuBLAS", [&] {
        return emit(schema::MatMul{}, operand(24, 32, a_transposed), operand(32, 16, b_transposed),
                    noise({16}));
      });
    }
  }
}

struct Layer {
  IntList pad, stride, dilation;
  int64_t group;
  Shape x, weight, y;

  template <class Pass>
  Pass pass(const Shape& result) const {
    return {pad, stride, dilation, group, result};
  }
};

Trial convolution_trial(Gpu& gpu, const Layer& layer, ConvPass pass, Precision precision) {
  const Value x = noise(layer.x), weight = noise(layer.weight), y = noise(layer.y);
  if (pass == ConvPass::forward)
    return {
        gpu, layer.pass<schema::ConvForward>(layer.y).make(), {x, weight, noise({layer.y[1]})}, precision};
  if (pass == ConvPass::data_gradient)
    return {gpu, layer.pass<schema::ConvDataGradient>(layer.x).make(), {y, weight, Value()}, precision};
  return {gpu, layer.pass<schema::ConvWeightGradient>(layer.weight).make(), {x, y}, precision};
}

std::vector<Layer> sample_layers() {
  return {{{1, 1}, {1, 1}, {1, 1}, 1, {2, 8, 5, 6}, {16, 8, 3, 3}, {2, 16, 5, 6}},
          {{1, 2}, {2, 1}, {1, 2}, 2, {2, 6, 8, 7}, {4, 3, 3, 2}, {2, 4, 4, 9}},
          {{2}, {2}, {1}, 3, {2, 3, 11}, {3, 1, 4}, {2, 3, 6}},
          {{0, 1, 1}, {1, 1, 2}, {1, 1, 1}, 1, {1, 2, 3, 4, 5}, {3, 2, 2, 3, 3}, {1, 3, 2, 4, 3}}};
}

void check_convolutions(Gpu& gpu, Precision precision) {
  const std::pair<ConvPass, const char*> passes[] = {{ConvPass::forward, "convolution"},
                                                     {ConvPass::data_gradient, "data gradient"},
                                                     {ConvPass::weight_gradient, "weight gradient"}};
  for (const auto& [pass, name] : passes) {
    for (const Layer& layer : sample_layers()) {
      const ConvPass checked = pass;
      const Verdict failure = verdict_of(
          gpu, [&] { return convolution_trial(gpu, layer, checked, precision).run_and_compare(); });
      if (!failure) continue;
      gpu.dnn().disable(pass, precision);
      gpu.do_without(core::format("cuDNN's {} in {}", name, name_of(precision)), *failure);
    }
  }
}

// A batch goes to cuBLAS, and a single product to cuBLASLt.
Trial product_trial(Gpu& gpu, int64_t batch, Precision precision) {
  const Values inputs{noise({batch, 24, 32}), noise({batch, 32, 16}), noise({16})};
  return {gpu, schema::MatMul{}.make(), inputs, precision};
}

void check_biased_products(Gpu& gpu) {
  for (const Precision precision : precisions_in_use()) {
    const Verdict failure =
        verdict_of(gpu, [&] { return product_trial(gpu, 1, precision).run_and_compare(); });
    if (!failure) continue;
    gpu.blas().has_epilogues = false;
    return gpu.do_without("cuBLASLt, and adds biases by cuBLAS", *failure);
  }
}

void check_stored_products(Gpu& gpu, Precision precision) {
  const Verdict failure = verdict_of(gpu, [&] { return product_trial(gpu, 3, precision).run_and_compare(); });
  if (!failure) return;
  gpu.blas().refused_precisions.insert(precision);
  gpu.do_without(core::format("cuBLAS's products in {}", name_of(precision)), *failure);
}

// Vectors and single elements, and sums along and across the rows, by one block and by several.
void check_chains(const Checker& check) {
  check("a sum", [] {
    const Value x = noise({5, 4999}), weights = noise({4999});
    return in_one_pass([&] { return Values{sum(tanh(x) * weights, {1})}; })[0];
  });
  check("a sum of columns", [] { return sum(noise({1100, 24}), {0}); });
  for (const DType dtype : {DType::float16, bfloat16_bits}) {
    check("a rounding to 16 bits", [&] {
      const Values stored = emit_all(narrowing_chain(dtype), {noise({9, 8})});
      return emit_all(widening_chain(dtype), stored)[0];
    });
  }
}

// The sums of columns, and then their squares.
Trial tail_trial(Gpu& gpu) {
  const Types outputs{{{1, 200}}, {{1, 200}}};
  const OpPtr op = std::make_shared<exec::plan::ChainWithTail>(
      schema::SumOver{{0}}.make(), schema::Mul2{}.make(), exec::plan::Ids{1, 1}, outputs);
  return {gpu, op, {noise({300, 200})}, Precision::float32};
}

void check_compiled_chains(Gpu& gpu) {
  if (!gpu.compiler().is_enabled()) return;
  const Compiler::Urgency urgency(true);
  const Verdict failure = verdict_of(gpu, [&] {
    check_chains({gpu, false});
    return tail_trial(gpu).run_and_compare();
  });
  failure ? gpu.compiler().disable(*failure) : gpu.compiler().trust();
}

// Each kind of call is recorded. The graph must do what they did when they ran by themselves.
void check_graphs(Gpu& gpu) {
  if (!gpu.graphs().is_enabled()) return;
  const Verdict failure = verdict_of(gpu, [&]() -> Verdict {
    const Precision precision = Gpu::precision_of(false);
    std::vector<Trial> trials{product_trial(gpu, 1, precision),
                              product_trial(gpu, 3, precision),
                              {gpu, schema::SumOver{{0}}.make(), {noise({1100, 24})}, precision}};
    for (const ConvPass pass : {ConvPass::forward, ConvPass::data_gradient, ConvPass::weight_gradient})
      trials.push_back(convolution_trial(gpu, sample_layers()[0], pass, precision));
    for (const Trial& trial : trials) {
      const Graphs::Graph graph = gpu.graphs().record([&] { trial.run(); });
      if (!graph) continue;
      trial.spoil_result();
      gpu.graphs().launch(graph);
      if (const Verdict difference = trial.difference()) return difference;
    }
    return std::nullopt;
  });
  if (failure) gpu.graphs().disable(*failure);
}

void check_own_kernels(const Checker& check) {
  check_chains(check);
  for (const int64_t length : {3, 9, 70, 1100})
    check("a softmax", [&] { return emit(schema::Softmax{.axis = 1}, noise({37, length})); });
  check("a scatter", [] {
    return emit(schema::Put{.rows = 4, .add = true, .strict = true}, noise({1, 50, 3}),
                noise({1, 50, 1}) * 1.9 + 2);
  });
}

}  // namespace

void check_against_cpu(Gpu& gpu) {
  try {
    check_own_kernels({gpu, false});
    for (const bool half : {false, true}) check_products({gpu, half});
  } catch (const Exception& error) {
    fail(error.kind(),
         "{} failed its self-check, so it will not be used: {}. `nbla doctor` lists the libraries in use.",
         gpu.name(), error.what());
  }
  for (const Precision precision : {Precision::stored_float16, Precision::stored_bfloat16})
    check_stored_products(gpu, precision);
  check_biased_products(gpu);
  for (const Precision precision : precisions_in_use()) check_convolutions(gpu, precision);
  check_compiled_chains(gpu);
  check_graphs(gpu);
  if (is_switched_on("NBLA_CUDA_CHECK_ALL")) check_every_fusion(gpu);
}

}  // namespace nbla::cuda
