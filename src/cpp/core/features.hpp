// What the processor has beyond the instruction set that the kernels are built for.
#pragma once

#include <cstdint>

namespace nbla::core {

enum class Feature { f16c, avx_vnni, avx512_vnni, avx512_bf16 };
constexpr int feature_count = static_cast<int>(Feature::avx512_bf16) + 1;

bool cpu_has(Feature feature);
// As Linux lists it in /proc/cpuinfo.
const char* feature_name(Feature feature);

}  // namespace nbla::core
