// A device that has kernels for ops.
#pragma once

#include <map>

#include "core/device.hpp"
#include "core/device_group.hpp"
#include "ops/base/op.hpp"

namespace nbla::solvers {
class Engine;
}

namespace nbla::ops {

class Accelerator : public Device {
 public:
  // The table of kernels. Gives a KernelOp that computes what the KernelOp `op` does for inputs of these
  // types, on this device's memory, or null if there is none. With `half`, products may round their operands
  // to float16; they still add up in float32.
  virtual OpPtr kernel_for(const OpPtr& op, const Values& inputs, bool half) = 0;

  virtual solvers::Engine& solver_engine() = 0;

  // The same in every process that uses this device, and different for every other device.
  virtual std::string identity() const = 0;
  // One member of a group makes a ticket, as text, and every member joins with it.
  virtual std::string new_group_ticket() = 0;
  virtual DeviceGroup& join_group(const std::string& ticket, int position, int size) = 0;

 protected:
  ~Accelerator() = default;
};

// A kernel that runs in another op's place.
class StandIn : public KernelOp {
 public:
  explicit StandIn(OpPtr op) : op_(std::move(op)) {}

  const OpPtr& original() const { return op_; }

  const OpInfo& info() const final { return op_->info(); }
  const void* argument_struct() const final { return op_->argument_struct(); }
  Types infer(const Values& in) const final { return op_->infer(in); }
  double flops(const Call& call) const final { return op().flops(call); }
  void arrange(Arrangement& arrangement) const override { op().arrange(arrangement); }

 protected:
  const KernelOp& op() const { return static_cast<const KernelOp&>(*op_); }

 private:
  OpPtr op_;
};

// Every device that holds a tensor is one.
inline Accelerator* as_accelerator(Device* device) { return static_cast<Accelerator*>(device); }

// Where ops run, as a context says it.
struct Target {
  Accelerator* device = nullptr;
  bool half = false;
};

// The target's kernel for `op`. If it has none, this notes a fallback and gives null.
OpPtr device_kernel(const OpPtr& op, const Values& inputs, Target target);

// Counts an op that runs on the host in a device's place, and says so in the log the first time.
void note_fallback(const Op& op, const Accelerator& device);

// By class name: how often an op was given a device's kernel, and how often it fell back. A plan counts its
// ops once, however often it runs.
struct OpPlacements {
  std::map<std::string, int64_t> on_device, on_host;
};
OpPlacements op_placements();

}  // namespace nbla::ops
