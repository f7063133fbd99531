#include "solvers/global_norm.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/error.hpp"
#include "core/host.hpp"
#include "solvers/engine.hpp"

namespace nbla::solvers {
namespace {

using namespace core;

// Gradients as float32, in memory that can be written for as long as this lives.
class WritableGradients {
 public:
  struct OnDevice {
    Device* device;
    std::vector<kernels::SolverArrays> arrays = {};  // with the gradients as `weights`
  };
  std::vector<OnDevice> groups;
  int64_t count = 0;

  void add(NdArray& gradient) {
    const bool stays_on_host = gradient.is_window() || gradient.buffer()->exposed();
    Device* const device = stays_on_host ? nullptr : gradient.buffer()->device();
    if (groups.empty() || groups.back().device != device) groups.push_back({device});
    groups.back().arrays.push_back({gradient.shape().count(), memory_of(gradient, device), nullptr, {}});
    count += gradient.shape().count();
  }

 private:
  float* memory_of(NdArray& array, Device* device) {
    if (!array.is_window()) return held_.emplace_back(array.modify(DType::float32, true, device)).data();
    // Holding a window would make the next write to its buffer, through another window, go to a copy.
    array.modify(DType::float32);
    return windows_.emplace_back(array.expose(DType::float32))->tensor().data();
  }

  std::vector<Tensor> held_;
  std::vector<std::unique_ptr<Exposure>> windows_;
};

}  // namespace

double clip_by_global_norm(const std::vector<NdArrayPtr>& gradients, double limit) {
  NBLA_REQUIRE(limit > 0, "clip_grad_by_global_norm: max_norm must be positive, got {}", limit);
  WritableGradients writable;
  std::unordered_set<const void*> seen;
  for (const NdArrayPtr& gradient : gradients) {
    const void* identity = gradient->buffer().get();
    if (gradient->is_window()) identity = gradient.get();
    if (!gradient->buffer()->zeroing() && seen.insert(identity).second) writable.add(*gradient);
  }
  const KernelScope kernels(writable.count);
  double total = 0;
  for (const auto& [device, arrays] : writable.groups) {
    for (const double sum : engine_of(device).sums_of_squares(arrays)) total += sum;
  }
  const double norm = std::sqrt(total);
  if (!std::isfinite(norm) || norm <= limit) return norm;
  for (const auto& [device, arrays] : writable.groups)
    engine_of(device).scale(arrays, std::vector(arrays.size(), limit / norm));
  return norm;
}

}  // namespace nbla::solvers
