#include "cuda/libraries/library.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include "core/error.hpp"

namespace nbla::cuda {
namespace {

constexpr const char* remedy =
    "Install NVIDIA's wheels with NBLA_CUDA=1 pip install \".[cuda]\", or add the "
    "folder that holds it to LD_LIBRARY_PATH.";

}  // namespace

Library::Library(const char* stem, int major) : file_(core::format(NBLA_LIBRARY_PATTERN, stem, major)) {
  handle_ = dlopen(file_.c_str(), RTLD_NOW | RTLD_LOCAL);
  NBLA_REQUIRE(handle_, "{} cannot be loaded ({}). Any version {}.x will do. {}", file_, dlerror(), major,
               remedy);
}

// It lies beside the library, or else wherever the system looks.
void Library::load_part(const char* stem, int major) const {
  const std::string part = core::format(NBLA_LIBRARY_PATTERN, stem, major), own = path();
  const std::string beside = own.substr(0, own.rfind('/') + 1) + part;
  const std::string& chosen = access(beside.c_str(), F_OK) == 0 ? beside : part;
  NBLA_REQUIRE(dlopen(chosen.c_str(), RTLD_NOW | RTLD_LOCAL), "{}, a part of '{}', cannot be loaded ({}). {}",
               part, own, dlerror(), remedy);
}

void* Library::function(const char* name) const {
  void* const found = dlsym(handle_, name);
  NBLA_REQUIRE(found, "'{}' has no function {}. {}", path(), name, remedy);
  return found;
}

std::string Library::path() const {
  link_map* loaded = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : file_;
}

}  // namespace nbla::cuda
