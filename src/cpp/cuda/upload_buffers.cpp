#include "cuda/upload_buffers.hpp"

#include <cstring>

#include "core/integers.hpp"

namespace nbla::cuda {
namespace {

constexpr const char* doing = "copying from the host";

}  // namespace

UploadBuffers::UploadBuffers(Gpu& gpu) : gpu_(gpu) {
  const Gpu::Selection selection(gpu);
  for (cudaEvent_t& event : copied_)
    gpu.check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  void* memory = nullptr;
  if (cudaHostAlloc(&memory, 2 * buffer_bytes, cudaHostAllocDefault) == cudaSuccess)
    pinned_ = static_cast<char*>(memory);
  cudaGetLastError();
}

void UploadBuffers::upload(const void* from, void* to, size_t bytes) {
  const Gpu::Selection selection(gpu_);
  if (!pinned_) {
    gpu_.check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, gpu_.stream()), doing);
    return gpu_.check(cudaStreamSynchronize(gpu_.stream()), doing);
  }
  const std::lock_guard lock(mutex_);
  for (size_t done = 0; done < bytes;) {
    if (used_ == buffer_bytes) turn_to_other_buffer();
    const size_t length = std::min(bytes - done, buffer_bytes - used_);
    char* const staged = pinned_ + current_ * buffer_bytes + used_;
    std::memcpy(staged, static_cast<const char*>(from) + done, length);
    used_ += round_up(length, memory_alignment);
    gpu_.check(
        cudaMemcpyAsync(static_cast<char*>(to) + done, staged, length, cudaMemcpyHostToDevice, gpu_.stream()),
        doing);
    done += length;
  }
}

// Waiting for an event that was never recorded returns at once.
void UploadBuffers::turn_to_other_buffer() {
  gpu_.check(cudaEventRecord(copied_[current_], gpu_.stream()), doing);
  gpu_.check(cudaEventSynchronize(copied_[1 - current_]), doing);
  current_ = 1 - current_;
  used_ = 0;
}

}  // namespace nbla::cuda
