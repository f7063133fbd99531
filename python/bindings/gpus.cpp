#include "gpus.hpp"

#include "core/host.hpp"

namespace nbla::python {
namespace {

using namespace core;

template <class Wait>
void without_the_lock(const Wait& wait) {
  const KernelScope unlocked(INT64_MAX);
  wait();
}

}  // namespace

ops::Accelerator& gpu_of(const Context& context) {
  ops::Accelerator* const device = graph::device_for(context);
  NBLA_REQUIRE(device, "the context names no GPU");
  return *device;
}

void synchronize(Device* device) {
  if (device) without_the_lock([&] { device->synchronize(); });
}

void synchronize_devices() {
  for (Device* const device : graph::started_devices()) synchronize(device);
}

void clear_device_caches() {
  for (Device* const device : graph::started_devices())
    without_the_lock([&] { device->clear_memory_cache(); });
}

MemoryUse device_memory_use(const Context& context) { return gpu_of(context).memory_use(); }

void move_array(NdArray& array, DType dtype, const Context& context) {
  const SyncedArray& buffer = *array.buffer();
  array.modify(dtype, true, buffer.exposed() ? buffer.device() : graph::device_for(context));
}

GpuGroup::GpuGroup(const Context& context, const std::string& ticket, int position, int size)
    : device_(gpu_of(context)), size_(size) {
  without_the_lock([&] { group_ = &device_.join_group(ticket, position, size); });
}

Tensor GpuGroup::on_device(NdArray& array) const { return array.modify(DType::float32, true, &device_); }

void GpuGroup::check_shares(const NdArray& whole, const NdArray& part) const {
  NBLA_REQUIRE(whole.shape().count() == size_ * part.shape().count(),
               "{} parts of shape {} do not make up {}", size_, part.shape(), whole.shape());
}

void GpuGroup::all_reduce(NdArray& values) {
  without_the_lock([&, tensor = on_device(values)] { group_->all_reduce(tensor); });
}

void GpuGroup::reduce(NdArray& values, int root) {
  without_the_lock([&, tensor = on_device(values)] { group_->reduce(tensor, root); });
}

void GpuGroup::broadcast(NdArray& values, int root) {
  without_the_lock([&, tensor = on_device(values)] { group_->broadcast(tensor, root); });
}

void GpuGroup::all_gather(NdArray& part, NdArray& whole) {
  check_shares(whole, part);
  without_the_lock([&, from = on_device(part), to = on_device(whole)] { group_->all_gather(from, to); });
}

void GpuGroup::reduce_scatter(NdArray& whole, NdArray& part) {
  check_shares(whole, part);
  without_the_lock([&, from = on_device(whole), to = on_device(part)] { group_->reduce_scatter(from, to); });
}

}  // namespace nbla::python
