#include "cuda/kernel_cache.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "cuda/hexadecimal.hpp"

namespace nbla::cuda {
namespace {

namespace fs = std::filesystem;

// Empty if there is none.
fs::path cache_folder() {
  const std::pair<const char*, const char*> places[] = {
      {"NBLA_CUDA_CACHE", ""}, {"XDG_CACHE_HOME", "nbla/cuda"}, {"HOME", ".cache/nbla/cuda"}};
  for (const auto& [variable, below] : places) {
    if (const char* const root = std::getenv(variable); root && *root) return fs::path(root) / below;
  }
  return {};
}

std::string digest(std::string_view bytes) {
  const size_t hash = std::hash<std::string_view>()(bytes);
  return to_hexadecimal({reinterpret_cast<const char*>(&hash), sizeof hash});
}

// Other processes see the whole file or none.
void store(const fs::path& file, const std::string& contents) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  std::string unfinished = file.string() + ".XXXXXX";
  const int descriptor = mkstemp(unfinished.data());
  if (descriptor < 0) return;
  const bool is_whole = write(descriptor, contents.data(), contents.size()) == std::ssize(contents);
  if (close(descriptor) == 0 && is_whole) fs::rename(unfinished, file, error);
  fs::remove(unfinished, error);
}

}  // namespace

// A file holds the key, the code's digest and the code.
std::string cached_code(const std::string& key, core::FunctionRef<std::string()> compile) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return compile();
  const std::string name = digest(key);
  std::ostringstream reader;
  reader << std::ifstream(folder / name, std::ios::binary).rdbuf();
  const std::string found = reader.str();
  std::string code = found.substr(std::min(found.size(), key.size() + name.size()));
  if (found == key + digest(code) + code) return code;
  code = compile();
  store(folder / name, key + digest(code) + code);
  return code;
}

}  // namespace nbla::cuda
