#include "cuda/kernel.hpp"

#include <unordered_map>

namespace nbla::cuda {
namespace {

std::unordered_map<const OpInfo*, KernelMaker>& makers() {
  static auto& table = *new std::unordered_map<const OpInfo*, KernelMaker>;
  return table;
}

}  // namespace

bool register_kernel(const OpInfo& info, KernelMaker make) { return makers().emplace(&info, make).second; }

OpPtr find_kernel(const Request& request) {
  if (dynamic_cast<const ChainOp*>(request.op.get())) return make_chain_kernel(request);
  const auto found = makers().find(&request.op->info());
  return found == makers().end() ? nullptr : found->second(request);
}

}  // namespace nbla::cuda
