// What the processor has beyond the instruction set that the kernels are built for.
#pragma once

#include <cstdint>

namespace nbla::core {

// Those of x86-64, and then those of AArch64. `asimddp` is NEON's dot product.
enum class Feature { avx_vnni, avx512_vnni, avx512_bf16, asimddp, i8mm, bf16 };
constexpr int feature_count = static_cast<int>(Feature::bf16) + 1;

bool cpu_has(Feature feature);
// As Linux lists it in /proc/cpuinfo.
const char* feature_name(Feature feature);

// Whether a core reads the last cache little faster than memory, as on the mesh of Intel's servers.
bool has_slow_last_cache();

}  // namespace nbla::core
