// The plugin's entry point: which GPUs there are, and what is wrong if there are none.
#include "graph/plugin.hpp"

#include "cuda/libraries/blas.hpp"
#include "cuda/libraries/dnn.hpp"
#include "cuda/libraries/nccl.hpp"
#include "cuda/libraries/nvrtc.hpp"
#include "cuda/self_check.hpp"

namespace nbla::cuda {
namespace {

// CUDA writes 13.1 as 13010.
std::string version_text(int version) { return core::format("{}.{}", version / 1000, version % 1000 / 10); }

// Zero if there is no driver.
int driver_version() {
  int version = 0;
  check_status(cudaDriverGetVersion(&version), "CUDA", "asking for the driver");
  return version;
}

std::string describe_device(int number) {
  cudaDeviceProp properties;
  check_status(cudaGetDeviceProperties(&properties, number), "CUDA", "describing a GPU");
  return core::format("{}, compute capability {}.{}, {} MiB", properties.name, properties.major,
                      properties.minor, properties.totalGlobalMem >> 20);
}

class CudaPlugin final : public graph::Plugin {
 public:
  Devices find_devices() override {
    const int driver = driver_version();
    if (driver == 0) return {0, "no NVIDIA driver is installed"};
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    cudaGetLastError();
    // Any driver of the same major version will do.
    NBLA_REQUIRE(status != cudaErrorInsufficientDriver,
                 "the NVIDIA driver is too old: it supports CUDA {}, and the plugin needs {}. Update the "
                 "driver, or use the 'cpu' context.",
                 version_text(driver), CUDART_VERSION / 1000);
    if (status == cudaErrorStubLibrary) return {0, "the NVIDIA driver that was found is only a stub"};
    if (status != cudaErrorNoDevice) check_status(status, "CUDA", "counting the GPUs");
    if (status == cudaSuccess && count > 0) return {count, ""};
    return {0, "the NVIDIA driver finds no GPU (CUDA_VISIBLE_DEVICES may hide them)"};
  }

  Accelerator& start(int number) override {
    Gpu& gpu = made(number);
    check_against_cpu(gpu);
    return gpu;
  }

  std::vector<std::string> report() override {
    std::vector<std::string> lines{
        core::format("CUDA plugin: built for CUDA {}", version_text(CUDART_VERSION))};
    const auto add = [&](const std::string& subject, const auto& describe) {
      try {
        lines.push_back(core::format("{}: {}", subject, describe()));
      } catch (const Exception& error) {
        lines.push_back(core::format("{}: {}", subject, error.what()));
      }
    };
    int count = 0;
    add("Driver", [&] {
      const Devices found = find_devices();
      count = found.count;
      return count ? core::format("supports CUDA {}", version_text(driver_version())) : found.absence;
    });
    for (int number = 0; number < count; ++number)
      add(core::format("GPU {}", number), [&] { return describe_device(number); });
    add("cuBLAS", describe_cublas);
    add("cuDNN", describe_cudnn);
    add("NCCL", describe_nccl);
    add("NVRTC", describe_nvrtc);
    const std::lock_guard lock(mutex_);
    for (const auto& [number, gpu] : gpus_) {
      if (gpu) std::ranges::copy(gpu->omissions(), std::back_inserter(lines));
    }
    return lines;
  }

 private:
  // One that failed its check is checked again, rather than made again.
  Gpu& made(int number) {
    const std::lock_guard lock(mutex_);
    Gpu*& gpu = gpus_[number];
    if (!gpu) gpu = new Gpu(number);
    return *gpu;
  }

  std::mutex mutex_;
  std::map<int, Gpu*> gpus_;
};

}  // namespace
}  // namespace nbla::cuda

nbla::graph::Plugin* nbla_plugin(int interface_version) {
  static auto* const plugin = new nbla::cuda::CudaPlugin;
  return interface_version == nbla::graph::Plugin::interface_version ? plugin : nullptr;
}
