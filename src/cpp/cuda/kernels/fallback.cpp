#include "cuda/kernels/fallback.hpp"

#include "core/copy.hpp"
#include "cuda/fusion_checks.hpp"
#include "cuda/libraries/dnn.hpp"
#include "exec/eager.hpp"
#include "exec/plan/passes/batched_casts.hpp"

namespace nbla::cuda {
namespace {

using exec::plan::converted_floats;

Tensor dense_copy(const View& view, Device* device) {
  const Tensor dense = Tensor::empty(Layout::dense(view.shape, view.order()), view.dtype, device);
  copy(view, dense);
  return dense;
}

}  // namespace

std::vector<Tensor> align_inputs(Gpu& gpu, Call& call) {
  std::vector<Tensor> copies;
  for (int i = 0; i < call.in.size(); ++i) {
    if (call.has(i) && reinterpret_cast<uintptr_t>(call.in[i].bytes()) % DnnConvolution::alignment != 0)
      call.in[i] = copies.emplace_back(dense_copy(call.in[i], &gpu));
  }
  return copies;
}

void run_in_float32(const Call& call, Target target, FunctionRef<Values(const Values&)> compute) {
  NBLA_REQUIRE(!is_checking_fusion(), "the library refuses to run the self-check's sample");
  Values inputs;
  for (int i = 0; i < call.in.size(); ++i) {
    Value& input = inputs.emplace_back();
    if (call.has(i))
      input = exec::to_value(converted_floats(dense_copy(call.in[i], target.device), DType::float32));
  }
  exec::EagerBuilder builder(target);
  const Builder::Scope scope(builder);
  const Values results = compute(inputs);
  for (int i = 0; i < call.out.size(); ++i)
    copy(converted_floats(exec::to_tensor(results[i]), call.out[i].dtype), call.out[i]);
}

void run_on_host(Gpu& gpu, const OpPtr& op, const Call& call) {
  run_in_float32(call, {}, [&](const Values& inputs) { return emit_all(op, inputs); });
  note_fallback(*op, gpu);
}

}  // namespace nbla::cuda
