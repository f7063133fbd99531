// Kernels that are compiled while the program runs, and kept on disk for later programs.
#pragma once

#include <unordered_map>

#include "cuda/gpu.hpp"

namespace nbla::cuda {

class Compiler {
 public:
  // While one lives that is urgent, this thread compiles each kernel at its first use.
  class Urgency {
   public:
    explicit Urgency(bool is_urgent);
    ~Urgency();
    Urgency(const Urgency&) = delete;

   private:
    bool was_urgent_;
  };

  explicit Compiler(Gpu& gpu);

  // Null if the kernel has not been used enough to be worth compiling, or cannot be compiled. Equal keys
  // stand for equal sources, which define it by NBLA_COMPILED_KERNEL. This use is on so many `elements`.
  cudaKernel_t find(const std::string& key, int64_t elements, FunctionRef<std::string()> write_source);
  void launch(cudaKernel_t kernel, int64_t blocks, int threads, void* body);

  // Until the self-check has passed, only urgent kernels are compiled.
  void trust() { is_trusted_ = true; }

  bool is_enabled() const { return is_enabled_; }
  void disable(const std::string& reason);

 private:
  struct Entry {
    int64_t work = 0;  // so far, in elements
    cudaKernel_t kernel = nullptr;
  };

  cudaKernel_t load(const std::string& source);

  Gpu& gpu_;
  std::atomic<bool> is_enabled_, is_trusted_ = false;
  bool is_always_urgent_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
};

}  // namespace nbla::cuda
