#include "cuda/self_check.hpp"

#include <cmath>

#include "core/copy.hpp"
#include "core/function_ref.hpp"
#include "cuda/compiler.hpp"
#include "cuda/graphs.hpp"
#include "cuda/kernel.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn.hpp"
#include "exec/eager.hpp"
#include "exec/plan/passes/chain_tails.hpp"
#include "kernels/threefry.hpp"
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

// Always the same values, from -1 to 1.
Value noise(const Shape& shape) {
  const Tensor tensor = Tensor::empty(Layout::dense(shape), DType::float32);
  const kernels::Threefry generator{static_cast<uint64_t>(shape.count())};
  for (int64_t i = 0; i < shape.count(); ++i)
    tensor.data()[i] = (generator(uint64_t(i)) >> 40) * 0x1p-23f - 1;
  return exec::to_value(tensor);
}

using kernels::ConvPass;
using Computation = FunctionRef<Value()>;

Tensor result_on(Target target, Computation compute) {
  exec::EagerBuilder builder(target);
  const Builder::Scope scope(builder);
  return exec::to_tensor(compute()).on(nullptr).contiguous();
}

// Rounding to TF32 or float16 is off by some 3e-4 of the largest value, so it shows where it was not asked
// for. Gives the first difference, if any.
std::optional<std::string> compare(const Tensor& found, const Tensor& expected, Precision precision) {
  const double tolerance = precision == Precision::float32 ? 1e-4 : 1e-2;
  float largest = 0;
  for (int64_t i = 0; i < expected.shape.count(); ++i)
    largest = std::max(largest, std::abs(expected.data()[i]));
  for (int64_t i = 0; i < expected.shape.count(); ++i) {
    if (!(std::abs(found.data()[i] - expected.data()[i]) <= tolerance * largest))
      return core::format("gave {} where the CPU gives {}", found.data()[i], expected.data()[i]);
  }
  return std::nullopt;
}

// Raises if a computation differs between the GPU and the CPU.
class Checker {
 public:
  Checker(Gpu& gpu, bool half) : target_{&gpu, half} {}

  void operator()(const char* what, Computation compute) const {
    const auto difference =
        compare(result_on(target_, compute), result_on({}, compute), Gpu::precision_of(target_.half));
    NBLA_REQUIRE(!difference, "{}{} {}", what, target_.half ? " in half precision" : "", *difference);
  }

 private:
  Target target_;
};

// One call of a kernel with all its memory at hand, as in a plan. The inputs are the host's, and its last
// output is compared.
class Trial {
 public:
  Trial(Gpu& gpu, OpPtr op, Values inputs, Precision precision)
      : op_(std::move(op)), inputs_(std::move(inputs)), precision_(precision) {
    const DType dtype = storage_of(precision);
    Values stored;
    SmallVector<const Layout*, 4> layouts;
    for (const Value& input : inputs_) {
      stored.push_back(input ? placeholder({input.shape(), dtype}) : input);
      layouts.push_back(input ? &exec::to_tensor(input) : nullptr);
    }
    kernel_ = find_kernel({gpu, op_, stored, precision});
    if (!kernel_) return;
    const Types types = op_->infer(inputs_);
    Arrangement arrangement(layouts, types);
    kernel().arrange(arrangement);
    for (int i = 0; i < inputs_.size(); ++i) {
      call_.present.push_back(layouts[i]);
      if (!layouts[i]) {
        call_.in.emplace_back();
        continue;
      }
      const Tensor& given = exec::to_tensor(inputs_[i]);
      const AxisOrder order = arrangement.conversion(i).value_or(given).order();
      call_.in.push_back(held_.emplace_back(given.copy(order, dtype).on(&gpu)));
    }
    for (int i = 0; i < types.size(); ++i) {
      result_ = held_.emplace_back(Tensor::empty(arrangement.output(i), dtype, &gpu));
      call_.out.push_back(result_);
    }
    if (const int64_t bytes = kernel().workspace(call_))
      call_.workspace = held_.emplace_back(gpu.temporary({bytes}, DType::uint8)).base;
  }

  // Without a kernel, there is nothing to do and nothing is wrong.
  void run() const {
    if (kernel_) kernel().run(call_);
  }
  void spoil_result() const {
    if (kernel_) fill(result_, NAN);
  }
  std::optional<std::string> difference() const {
    if (!kernel_) return std::nullopt;
    const Tensor expected = exec::to_tensor(exec::run_now(op_, inputs_).back()).contiguous();
    const auto found = compare(result_.on(nullptr).as(DType::float32).contiguous(), expected, precision_);
    return found ? core::format("in the self-check, {} {}", op_->info().class_name, *found) : found;
  }
  std::optional<std::string> run_and_compare() const {
    run();
    return difference();
  }

 private:
  const KernelOp& kernel() const { return static_cast<const KernelOp&>(*kernel_); }

  OpPtr op_, kernel_;
  Values inputs_;
  Precision precision_;
  std::vector<Tensor> held_;
  Tensor result_;
  Call call_;
};

using Verdict = std::optional<std::string>;

// An error counts as a failure too, unless it has stopped the GPU.
Verdict verdict_of(Gpu& gpu, FunctionRef<Verdict()> check) {
  try {
    return check();
  } catch (const Exception& error) {
    gpu.synchronize();
    return error.what();
  }
}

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

const char* name_of(Precision precision) {
  constexpr const char* names[] = {"float32", "TF32", "half precision", "float16 storage"};
  return names[static_cast<int>(precision)];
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
  for (const Precision precision :
       {Gpu::precision_of(false), Precision::float16, Precision::stored_float16}) {
    const Verdict failure =
        verdict_of(gpu, [&] { return product_trial(gpu, 1, precision).run_and_compare(); });
    if (!failure) continue;
    gpu.blas().adds_biases = false;
    return gpu.do_without("cuBLASLt, and adds biases by cuBLAS", *failure);
  }
}

void check_stored_products(Gpu& gpu) {
  const Verdict failure =
      verdict_of(gpu, [&] { return product_trial(gpu, 3, Precision::stored_float16).run_and_compare(); });
  if (!failure) return;
  gpu.blas().takes_float16 = false;
  gpu.do_without("cuBLAS's products in float16 storage", *failure);
}

// Vectors and single elements, and sums along and across the rows, by one block and by several.
void check_chains(const Checker& check) {
  check("a sum", [] {
    const Value x = noise({5, 4999}), weights = noise({4999});
    return in_one_pass([&] { return Values{sum(tanh(x) * weights, {1})}; })[0];
  });
  check("a sum of columns", [] { return sum(noise({1100, 24}), {0}); });
  check("a rounding to float16", [] {
    const Values stored = emit_all(narrowing_chain(DType::float16), {noise({9, 8})});
    return emit_all(widening_chain(DType::float16), stored)[0];
  });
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
  for (const bool half : {false, true}) check_convolutions(gpu, Gpu::precision_of(half));
  check_stored_products(gpu);
  check_biased_products(gpu);
  check_convolutions(gpu, Precision::stored_float16);
  check_compiled_chains(gpu);
  check_graphs(gpu);
}

}  // namespace nbla::cuda
