#include "cuda/fusion_checks.hpp"

#include <cmath>

#include "cuda/trial.hpp"
#include "exec/eager.hpp"
#include "exec/plan/passes/products.hpp"
#include "schema/activation.hpp"
#include "schema/attention.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"

namespace nbla::cuda {
namespace {

using exec::plan::FinishedProduct;

thread_local bool is_checking = false;

struct CheckingScope {
  CheckingScope() { is_checking = true; }
  ~CheckingScope() { is_checking = false; }
};

// Within a check, the kernels that it asks for count as right. No lock is held meanwhile, since the CPU's
// kernels wait for Python's.
bool passes_once(Gpu& gpu, const std::string& subject, FunctionRef<bool()> check) {
  static std::mutex mutex;
  static auto& outcomes = *new std::map<std::pair<int, std::string>, bool>;
  if (is_checking) return true;
  const std::pair key(gpu.number(), subject);
  if (const std::lock_guard lock(mutex); outcomes.contains(key)) return outcomes[key];
  gpu.synchronize();  // or the check would be blamed for a fault of the program's
  const CheckingScope scope;
  const bool passes = check();
  const std::lock_guard lock(mutex);
  return outcomes[key] = passes;
}

bool passes_self_check(Gpu& gpu, const std::string& kind, FunctionRef<Verdict()> check) {
  return passes_once(gpu, kind, [&] {
    const Verdict failure = verdict_of(gpu, check);
    if (failure) gpu.do_without(kind, *failure);
    return !failure;
  });
}

// A kind of call that cannot be checked is not used.
Verdict verdict_on(const Trial& trial, int most_outputs = INT32_MAX) {
  if (!trial.has_kernel()) return "there is no engine for the self-check's sample";
  trial.run();
  return trial.difference(most_outputs);
}

float* elements_of(const Value& value) { return exec::to_tensor(value).data(); }

// The forward pass shares heads. A mask leaves out the first keys of one sample, as padding does.
Verdict check_attention(Gpu& gpu, const AttentionKind& kind) {
  constexpr int64_t batch = 2, heads = 4, queries = 72, depth = 32, padding = 67;
  constexpr double scale = 0.7;
  const int64_t key_count = kind.is_causal ? queries : 88, key_heads = kind.is_gradient ? heads : 2;
  const Value mask = kind.has_mask ? noise({batch, 1, queries, key_count}) : Value();
  for (int64_t row = 0; mask && row < queries; ++row)
    std::fill_n(elements_of(mask) + row * key_count, padding, -0x1p24f);
  Values inputs{noise({batch, heads, queries, depth}), noise({batch, key_heads, depth, key_count}),
                noise({batch, key_heads, key_count, depth}), mask};
  const OpPtr forward = schema::Attention{.scale = scale, .causal = kind.is_causal}.make();
  if (kind.is_gradient) {
    const Values results = exec::run_now(forward, inputs);
    const Value dy = noise(results[0].shape());
    std::reverse(elements_of(dy), elements_of(dy) + dy.shape().count());  // or it would equal q
    inputs.append(Values{dy, results[1], results[0]});
    const OpPtr gradient = schema::AttentionGradient{.scale = scale, .causal = kind.is_causal}.make();
    return verdict_on({gpu, gradient, inputs, kind.precision});
  }
  const Verdict failure = verdict_on({gpu, forward, inputs, kind.precision});
  if (failure || !mask) return failure;
  // A row that the program masks whole comes as NaN, and must stay so.
  std::fill_n(elements_of(mask), key_count, NAN);
  return verdict_on({gpu, forward, inputs, kind.precision}, 1);
}

Verdict check_epilogue(Gpu& gpu, const EpilogueKind& kind) {
  constexpr int64_t channels = 16;
  // cuDNN offers engines without tensor cores where the channels do not suit those.
  const int64_t colours = kind.precision == Precision::float32 ? 3 : 8;
  const Shape result = kind.convolves ? Shape{2, channels, 3, 6} : Shape{24, channels};
  const OpPtr product = kind.convolves ? schema::ConvForward{{1, 1}, {2, 1}, {1, 1}, 1, result}.make()
                                       : schema::MatMul{}.make();
  FinishedProduct::Finish finish;
  if (kind.activation == ProductActivation::relu) finish.epilogue.low = 0;
  if (kind.activation == ProductActivation::gelu) finish.activation = schema::GELU{}.make();
  const Values inputs{noise(kind.convolves ? Shape{2, colours, 5, 6} : Shape{24, 32}),
                      noise(kind.convolves ? Shape{channels, colours, 3, 3} : Shape{32, channels}),
                      kind.has_bias ? noise({channels}) : Value(), kind.has_addend ? noise(result) : Value()};
  for (const Value& term : {inputs[2], inputs[3]}) {
    if (term) std::ranges::copy(std::array{NAN, INFINITY}, elements_of(term));
  }
  return verdict_on({gpu, std::make_shared<FinishedProduct>(product, finish), inputs, kind.precision});
}

}  // namespace

bool is_checking_fusion() { return is_checking; }

bool is_trusted(Gpu& gpu, const AttentionKind& kind) {
  const std::string name = core::format("cuDNN's {}{}attention{} in {}", kind.is_causal ? "causal " : "",
                                        kind.has_mask ? "masked " : "", kind.is_gradient ? " gradient" : "",
                                        name_of(kind.precision));
  return passes_self_check(gpu, name, [&] { return check_attention(gpu, kind); });
}

bool is_trusted(Gpu& gpu, const EpilogueKind& kind) {
  constexpr const char* activations[] = {"", " + ReLU", " + GELU"};
  const std::string name =
      core::format("{}{}{}{} in {}", kind.convolves ? "cuDNN's convolution" : "cuBLASLt's product",
                   kind.has_bias ? " + bias" : "", kind.has_addend ? " + addend" : "",
                   activations[static_cast<int>(kind.activation)], name_of(kind.precision));
  return passes_self_check(gpu, name, [&] { return check_epilogue(gpu, kind); });
}

void check_every_fusion(Gpu& gpu) {
  using enum ProductActivation;
  constexpr std::pair<bool, bool> neither{false, false}, first{true, false}, second{false, true},
      both{true, true};
  for (const Precision precision : precisions_in_use()) {
    for (const auto& [has_bias, has_addend] : {neither, first, second, both}) {
      for (const ProductActivation activation : {none, relu, gelu}) {
        for (const bool convolves : {false, true}) {
          const EpilogueKind kind{convolves, has_bias, has_addend, activation, precision};
          if (kind.is_offered()) is_trusted(gpu, kind);
        }
      }
    }
    if (storage_of(precision) == DType::float32) continue;
    for (const auto& [is_causal, has_mask] : {neither, first, second}) {
      for (const bool is_gradient : {false, true})
        is_trusted(gpu, AttentionKind{is_gradient, is_causal, has_mask, precision});
    }
  }
}

bool keeps_nan(const Request& request) {
  const Precision precision = request.product_precision();
  std::string subject = name_of(precision);
  if (const auto* args =
          static_cast<const FinishedProduct&>(*request.op).product()->as<schema::ConvForward>())
    subject += core::format(" {} {} {}", Shape(args->pad), Shape(args->stride), Shape(args->dilation));
  for (const Value& input : request.inputs) subject += core::format(" {}", input.shape());
  return passes_once(request.gpu, subject, [&] {
    Values inputs;
    for (const Value& input : request.inputs)
      inputs.push_back(input ? exec::to_value(Tensor::filled(input.shape(), DType::float32, NAN)) : input);
    return !verdict_of(request.gpu, [&]() -> Verdict {
      const Trial trial(request.gpu, request.op, inputs, precision);
      trial.run();
      return trial.has_kernel() && std::isnan(trial.first_element()) ? Verdict() : "it drops a NaN";
    });
  });
}

}  // namespace nbla::cuda
