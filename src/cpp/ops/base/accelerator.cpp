#include "ops/base/accelerator.hpp"

#include <mutex>

#include "core/host.hpp"

namespace nbla::ops {
namespace {

std::mutex placements_mutex;
OpPlacements placements;

// Gives the new count.
int64_t count(std::map<std::string, int64_t>& counts, const Op& op) {
  const std::lock_guard lock(placements_mutex);
  return ++counts[op.info().class_name];
}

}  // namespace

OpPtr device_kernel(const OpPtr& op, const Values& inputs, Target target) {
  OpPtr kernel = target.device->kernel_for(op, inputs, target.half);
  if (kernel) {
    count(placements.on_device, *op);
  } else {
    note_fallback(*op, *target.device);
  }
  return kernel;
}

void note_fallback(const Op& op, const Accelerator& device) {
  if (count(placements.on_host, op) > 1) return;
  log_warning(core::format("{} has no kernel on {} for this case, so it runs on the CPU.",
                           op.info().class_name, device.name()));
}

OpPlacements op_placements() {
  const std::lock_guard lock(placements_mutex);
  return placements;
}

}  // namespace nbla::ops
