// CUDA C++ to machine code, by NVRTC. A source may include the headers that cuda.cmake embeds.
#pragma once

#include <string>

namespace nbla::cuda {

// `architecture` is 90 for sm_90. The code needs no compiler in the driver.
std::string nvrtc_cubin(const std::string& source, int architecture);
// All but the source that this code depends on.
std::string nvrtc_fingerprint(int architecture);

// The version and the file.
std::string describe_nvrtc();

}  // namespace nbla::cuda
