// Compiled code on disk: in NBLA_CUDA_CACHE, or else in nbla/cuda under the user's cache folder.
#pragma once

#include <string>

#include "core/function_ref.hpp"

namespace nbla::cuda {

// What `compile` gives, now or in an earlier call with an equal key. A file that is damaged, or cannot be
// read or written, only costs time.
std::string cached_code(const std::string& key, core::FunctionRef<std::string()> compile);

}  // namespace nbla::cuda
