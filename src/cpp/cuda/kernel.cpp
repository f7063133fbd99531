#include "cuda/kernel.hpp"

#include <unordered_map>

#include "cuda/observer.hpp"

namespace nbla::cuda {
namespace {

std::unordered_map<const OpInfo*, KernelMaker>& makers() {
  static auto& table = *new std::unordered_map<const OpInfo*, KernelMaker>;
  return table;
}

}  // namespace

bool register_kernel(const OpInfo& info, KernelMaker make) { return makers().emplace(&info, make).second; }

OpPtr find_kernel(const Request& request) {
  const auto found = makers().find(&request.op->info());
  const KernelMaker make = found == makers().end() ? make_chain_kernel : found->second;
  return observed(make(request), request);
}

}  // namespace nbla::cuda
