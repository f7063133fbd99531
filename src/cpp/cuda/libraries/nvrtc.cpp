#include "cuda/libraries/nvrtc.hpp"

#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <filesystem>
#include <memory>
#include <vector>

#include "core/error.hpp"
#include "cuda/libraries/library.hpp"

namespace nbla::cuda {
namespace {

struct Nvrtc {
  Library library{"nvrtc", CUDART_VERSION / 1000};

  NBLA_IMPORT(nvrtcVersion);
  NBLA_IMPORT(nvrtcGetErrorString);
  NBLA_IMPORT(nvrtcCreateProgram);
  NBLA_IMPORT(nvrtcDestroyProgram);
  NBLA_IMPORT(nvrtcCompileProgram);
  NBLA_IMPORT(nvrtcGetProgramLogSize);
  NBLA_IMPORT(nvrtcGetProgramLog);
  NBLA_IMPORT(nvrtcGetCUBINSize);
  NBLA_IMPORT(nvrtcGetCUBIN);
};

const Nvrtc& nvrtc() {
  static const Nvrtc& loaded = *new Nvrtc;
  return loaded;
}

void check(nvrtcResult status, const char* doing) {
  NBLA_REQUIRE(status == NVRTC_SUCCESS, "NVRTC failed while {}: {}", doing,
               nvrtc().nvrtcGetErrorString(status));
}

struct EmbeddedHeader {
  const char *name, *text;
};

// NVRTC has no standard library, but its mathematical functions are built in.
constexpr EmbeddedHeader headers[] = {
    {"cmath", ""},
    {"cstdint",
     "using int64_t = long; using uint64_t = unsigned long; using uint32_t = unsigned;\n"
     "using uint16_t = unsigned short; using uint8_t = unsigned char;\n"},
#include "embedded_headers.inc"
};

// The arithmetic is that of the interpreting kernel, so that compiling a chain changes no result.
std::vector<std::string> options_for(int architecture) {
  return {core::format("--gpu-architecture=sm_{}", architecture), "--std=c++20", "--ftz=true", "--fmad=false",
          "--device-as-default-execution-space"};
}

std::string read_text(nvrtcProgram program, auto measure, auto read) {
  size_t size = 0;
  check(measure(program, &size), "giving its result");
  std::string text(size, '\0');
  check(read(program, text.data()), "giving its result");
  return text;
}

}  // namespace

std::string nvrtc_cubin(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names, texts, words;
  for (const EmbeddedHeader& header : headers) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  const std::vector<std::string> options = options_for(architecture);
  for (const std::string& option : options) words.push_back(option.c_str());

  nvrtcProgram program;
  check(
      api.nvrtcCreateProgram(&program, source.c_str(), "chain.cu", names.size(), texts.data(), names.data()),
      "starting");
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program,
                                                                            api.nvrtcDestroyProgram);
  const nvrtcResult status = api.nvrtcCompileProgram(program, words.size(), words.data());
  NBLA_REQUIRE(status == NVRTC_SUCCESS, "NVRTC failed while compiling: {} {}",
               api.nvrtcGetErrorString(status),
               read_text(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  return read_text(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

// The library's date stands for its patch level, which it does not tell.
std::string nvrtc_fingerprint(int architecture) {
  std::error_code error;
  const auto date = std::filesystem::last_write_time(nvrtc().library.path(), error);
  std::string text = core::format("{} {}\n", describe_nvrtc(), date.time_since_epoch().count());
  for (const std::string& option : options_for(architecture)) text += option + "\n";
  for (const EmbeddedHeader& header : headers) text += header.text;
  return text;
}

std::string describe_nvrtc() {
  int major = 0, minor = 0;
  check(nvrtc().nvrtcVersion(&major, &minor), "giving its version");
  return core::format("{}.{}, from {}", major, minor, nvrtc().library.path());
}

}  // namespace nbla::cuda
