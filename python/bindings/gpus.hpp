// What Python asks of GPUs, besides running functions on them.
#pragma once

#include "core/nd_array.hpp"
#include "graph/devices.hpp"

namespace nbla::python {

// Other Python threads run while these wait.
void synchronize(core::Device* device);
void synchronize_devices();

void clear_device_caches();
core::MemoryUse device_memory_use(const Context& context);

// Converts the array for good, and moves it to the context's device unless the program can see its memory.
void move_array(NdArray& array, core::DType dtype, const Context& context);

// The collectives of a DeviceGroup, on arrays that are brought to its device as float32.
class GpuGroup {
 public:
  GpuGroup(const Context& context, const std::string& ticket, int position, int size);

  void all_reduce(NdArray& values);
  void reduce(NdArray& values, int root);
  void broadcast(NdArray& values, int root);
  void all_gather(NdArray& part, NdArray& whole);
  void reduce_scatter(NdArray& whole, NdArray& part);

 private:
  core::Tensor on_device(NdArray& array) const;
  void check_shares(const NdArray& whole, const NdArray& part) const;

  ops::Accelerator& device_;
  int size_;
  core::DeviceGroup* group_;
};

// Raises if the context names no GPU.
ops::Accelerator& gpu_of(const Context& context);

}  // namespace nbla::python
