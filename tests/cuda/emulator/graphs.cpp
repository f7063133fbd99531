// The runtime's graphs, and its kernels that are loaded while a program runs.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <memory>
#include <utility>

#include "compiled_code.hpp"
#include "device.hpp"
#include "products.hpp"

using namespace nbla::emulator;

struct CUgraph_st {
  int device;
  std::vector<Work> kernels;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUlib_st {
  void* handle;  // null for the code of a dry run
};

struct CUkern_st {
  void (*run)(const void* body, int64_t blocks);
  const int* body_bytes;
};

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  NBLA_RUNTIME_CALL();
  if (stream->captured) return failure(cudaErrorIllegalState);
  stream->captured.emplace();
  return cudaSuccess;
}

// The capture ends even if this fails.
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  auto captured = std::exchange(stream->captured, std::nullopt);
  *graph = nullptr;
  NBLA_RUNTIME_CALL();
  if (!captured) return failure(cudaErrorIllegalState);
  if (has_fault("graph") && !captured->empty()) captured->pop_back();
  *graph = new CUgraph_st{stream->device, std::move(*captured)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long flags) {
  NBLA_RUNTIME_CALL();
  if (!graph || flags) return failure(cudaErrorInvalidValue);
  *made = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  NBLA_RUNTIME_CALL();
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  NBLA_RUNTIME_CALL();
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t launched, cudaStream_t stream) {
  NBLA_RUNTIME_CALL();
  if (launched->graph->device != stream->device) return failure(cudaErrorInvalidValue);
  count("kernels_in_graphs", launched->graph->kernels.size());
  if (is_dry()) return cudaSuccess;
  enqueue(stream, [graph = launched->graph] {
    for (const Work& kernel : graph->kernels) kernel();
  });
  return cudaSuccess;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  NBLA_RUNTIME_CALL();
  CodeHeader header;
  std::memcpy(&header, code, sizeof header);
  if (header.magic != CodeHeader().magic) return failure(cudaErrorInvalidKernelImage);
  *library = new CUlib_st{nullptr};
  if (header.bytes == 0) return cudaSuccess;
  // The loader knows libraries by their names, so a number keeps those apart.
  static int loaded = 0;
  std::string file =
      std::filesystem::temp_directory_path() / ("kernel" + std::to_string(++loaded) + "-XXXXXX");
  const int descriptor = mkstemp(file.data());
  if (write(descriptor, static_cast<const char*>(code) + sizeof header, header.bytes) == header.bytes)
    (*library)->handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  close(descriptor);
  unlink(file.c_str());
  return (*library)->handle ? cudaSuccess : failure(cudaErrorInvalidKernelImage);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  NBLA_RUNTIME_CALL();
  *kernel = new CUkern_st{};
  if (!library->handle) return cudaSuccess;
  **kernel = {reinterpret_cast<decltype(CUkern_st::run)>(dlsym(library->handle, name)),
              static_cast<const int*>(dlsym(library->handle, "body_bytes"))};
  return (*kernel)->run ? cudaSuccess : failure(cudaErrorSymbolNotFound);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  NBLA_RUNTIME_CALL();
  *attributes = {};
  return cudaSuccess;
}

// The arguments are read now.
cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t,
                             cudaStream_t stream) {
  NBLA_RUNTIME_CALL();
  if (grid.x < 1 || block.x < 1 || block.x > 256) return failure(cudaErrorInvalidConfiguration);
  const CUkern_st kernel = *static_cast<const CUkern_st*>(function);
  std::vector<int64_t> body(kernel.run ? *kernel.body_bytes / sizeof(int64_t) : 0);
  std::memcpy(body.data(), arguments[0], body.size() * sizeof(int64_t));
  const int64_t blocks = grid.x - has_fault("compiled_kernel");
  enqueue_kernel(stream, [=] {
    if (!kernel.run) crash("a kernel from a dry run cannot run");
    kernel.run(body.data(), blocks);
  });
  return cudaSuccess;
}
