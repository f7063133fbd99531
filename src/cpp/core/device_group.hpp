// A device in each of several processes, connected for collectives.
#pragma once

#include "core/tensor.hpp"

namespace nbla::core {

// All members make the same calls in the same order. Views are contiguous, float32 and on the member's
// device, and the work is queued there like any other. A group lives as long as the process.
class DeviceGroup {
 public:
  virtual void all_reduce(const View& values) = 0;
  virtual void reduce(const View& values, int root) = 0;
  virtual void broadcast(const View& values, int root) = 0;
  virtual void all_gather(const View& part, const View& whole) = 0;
  virtual void reduce_scatter(const View& whole, const View& part) = 0;

 protected:
  ~DeviceGroup() = default;
};

}  // namespace nbla::core
