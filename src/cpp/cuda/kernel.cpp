#include "cuda/kernel.hpp"

#include <unordered_map>

#include "cuda/kernels/copy.hpp"
#include "cuda/kernels/products.hpp"
#include "cuda/observer.hpp"
#include "exec/plan/passes/batched_casts.hpp"
#include "exec/plan/passes/products.hpp"

namespace nbla::cuda {
namespace {

std::unordered_map<const OpInfo*, KernelMaker>& makers() {
  static auto& table = *new std::unordered_map<const OpInfo*, KernelMaker>;
  return table;
}

class CastEachKernel final : public DeviceKernel {
 public:
  using DeviceKernel::DeviceKernel;

  void run(const Call& call) const override {
    std::vector<solvers::ArrayCopy> copies;
    for (int i = 0; i < call.in.size(); ++i) copies.push_back({call.in[i], call.out[i]});
    copy_floats_on_device(gpu_, copies);
  }
};

// For the ops that the planner makes, which are not in the schema, and for formulas.
OpPtr make_planners_kernel(const Request& request) {
  const Op* const op = request.op.get();
  if (dynamic_cast<const exec::plan::FinishedProduct*>(op)) return make_finished_product(request);
  if (dynamic_cast<const exec::plan::CastEach*>(op)) return std::make_shared<CastEachKernel>(request);
  return make_chain_kernel(request);
}

}  // namespace

bool register_kernel(const OpInfo& info, KernelMaker make) { return makers().emplace(&info, make).second; }

OpPtr find_kernel(const Request& request) {
  const auto found = makers().find(&request.op->info());
  const KernelMaker make = found == makers().end() ? make_planners_kernel : found->second;
  return observed(make(request), request);
}

}  // namespace nbla::cuda
