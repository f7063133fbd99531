// NVRTC, by the host's compiler. If NBLA_EMULATOR_SOURCES names a folder, each program's files and options
// stay in a folder below it, for the real NVRTC to compile.
#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "compiled_code.hpp"
#include "device.hpp"

using namespace nbla::emulator;
namespace fs = std::filesystem;

struct _nvrtcProgram {
  std::map<std::string, std::string> files;
  std::string code = "";
};

namespace {

// The emulator's own headers come first, and there is no standard library, as in NVRTC.
bool compile_for_host(const fs::path& folder) {
  std::vector<std::string> words{NBLA_HOST_COMPILER,
                                 "-std=c++20",
                                 "-O1",
                                 "-ffp-contract=off",
                                 "-fPIC",
                                 "-shared",
                                 "-nostdinc",
                                 "-nodefaultlibs",
                                 "-D__CUDACC_RTC__",
                                 "-w",
                                 "-I" NBLA_EMULATOR_DIR,
                                 "-I" + folder.string(),
                                 "-o",
                                 folder / "code",
                                 "-xc++",
                                 folder / "source",
                                 "-lgcc"};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child;
  int status;
  return posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  *major = CUDART_VERSION / 1000;
  *minor = 0;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult status) {
  return status == NVRTC_ERROR_COMPILATION ? "NVRTC_ERROR_COMPILATION" : "NVRTC_ERROR_INTERNAL_ERROR";
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int count,
                               const char* const* headers, const char* const* names) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  *program = new _nvrtcProgram{{{"source", source}}};
  for (int i = 0; i < count; ++i) (*program)->files[names[i]] = headers[i];
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  const char* const kept = std::getenv("NBLA_EMULATOR_SOURCES");
  std::string pattern = (kept ? kept : fs::temp_directory_path()) / "nvrtc-XXXXXX";
  if (!mkdtemp(pattern.data())) return NVRTC_ERROR_INTERNAL_ERROR;
  const fs::path folder = pattern;
  for (int i = 0; i < count; ++i) program->files["options"] += options[i] + std::string("\n");
  for (const auto& [name, text] : program->files) {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name) << text;
  }
  const bool is_compiled = is_dry() || compile_for_host(folder);
  std::ostringstream library;
  library << std::ifstream(folder / "code", std::ios::binary).rdbuf();
  const CodeHeader header{.bytes = std::ssize(library.view())};
  program->code = std::string(reinterpret_cast<const char*>(&header), sizeof header) + library.str();
  fs::remove_all(kept ? folder / "code" : folder);
  return is_compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

// The host's compiler has printed its messages itself.
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t* size) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  *size = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char* log) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  *log = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  *size = program->code.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  NBLA_LIBRARY_CALL(nvrtcResult);
  std::memcpy(cubin, program->code.data(), program->code.size());
  return NVRTC_SUCCESS;
}
