#include "cuda/compiler.hpp"

#include <cstdlib>

#include "cuda/graphs.hpp"
#include "cuda/kernel_cache.hpp"
#include "cuda/libraries/nvrtc.hpp"

namespace nbla::cuda {
namespace {

// Compiling takes tens of milliseconds. So a kernel waits until it has seen this many elements, where a
// launch counts as at least a 256th of them.
constexpr int64_t work_before_compiling = 1 << 24, least_work = work_before_compiling / 256;

thread_local bool is_urgent_here = false;

std::string compile_mode() {
  const char* const value = std::getenv("NBLA_CUDA_COMPILE");
  const std::string mode = value && *value ? value : "auto";
  NBLA_REQUIRE(mode == "auto" || mode == "always" || mode == "never",
               "NBLA_CUDA_COMPILE must be auto, always or never, got '{}'", mode);
  return mode;
}

}  // namespace

Compiler::Urgency::Urgency(bool is_urgent) : was_urgent_(std::exchange(is_urgent_here, is_urgent)) {}
Compiler::Urgency::~Urgency() { is_urgent_here = was_urgent_; }

Compiler::Compiler(Gpu& gpu)
    : gpu_(gpu), is_enabled_(compile_mode() != "never"), is_always_urgent_(compile_mode() == "always") {}

void Compiler::disable(const std::string& reason) {
  if (is_enabled_.exchange(false)) gpu_.do_without("compiled chains, and interprets them", reason);
}

cudaKernel_t Compiler::find(const std::string& key, int64_t elements,
                            FunctionRef<std::string()> write_source) {
  if (!is_enabled_) return nullptr;
  try {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[key];
    if (entry.kernel || Graphs::recording_stream()) return entry.kernel;
    entry.work += std::max(elements, least_work);
    if (is_urgent_here || (is_trusted_ && (is_always_urgent_ || entry.work >= work_before_compiling)))
      entry.kernel = load(write_source());
    return entry.kernel;
  } catch (const Exception& error) {
    disable(error.what());
    return nullptr;
  }
}

cudaKernel_t Compiler::load(const std::string& source) {
  const int architecture = gpu_.compute_capability();
  const std::string code = cached_code(nvrtc_fingerprint(architecture) + source,
                                       [&] { return nvrtc_cubin(source, architecture); });
  const char* const doing = "loading a compiled kernel";
  const Gpu::Selection selection(gpu_);
  cudaLibrary_t library;
  cudaKernel_t kernel;
  gpu_.check(cudaLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), doing);
  gpu_.check(cudaLibraryGetKernel(&kernel, library, "run_compiled"), doing);
  // Loading is lazy. This makes the driver refuse the code now, if it is going to.
  cudaFuncAttributes attributes;
  gpu_.check(cudaFuncGetAttributes(&attributes, kernel), doing);
  return kernel;
}

void Compiler::launch(cudaKernel_t kernel, int64_t blocks, int threads, void* body) {
  const Gpu::Selection selection(gpu_);
  gpu_.check(cudaLaunchKernel(kernel, dim3(blocks), dim3(threads), &body, 0, gpu_.stream()),
             "starting a kernel");
}

}  // namespace nbla::cuda
