// A device that can record a stretch of a plan's calls, and later queue them all at once.
#pragma once

#include <memory>
#include <vector>

#include "core/function_ref.hpp"

namespace nbla::exec::plan {

// The calls from `first` to `end`. What they queue depends on nothing but the plan and the addresses.
struct CallStretch {
  std::shared_ptr<const void> plan;
  size_t first, end;
  std::vector<const void*> addresses;  // of the buffers that they use
};

// An Accelerator may also be one of these.
class CallRecorder {
 public:
  // Has the effect of run_call(i) for each call of the stretch, in order.
  virtual void run_stretch(const CallStretch& stretch, core::FunctionRef<void(size_t)> run_call) = 0;

 protected:
  ~CallRecorder() = default;
};

}  // namespace nbla::exec::plan
