#include "core/features.hpp"

#include <array>
#include <cstddef>

#include "core/cpu_maker.hpp"
#include "core/platform.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace nbla::core {
namespace {

// In the order of Feature.
constexpr const char* feature_names[feature_count] = {"avx_vnni", "avx512_vnni", "avx512_bf16",
                                                      "asimddp",  "i8mm",        "bf16"};

#if defined(__x86_64__)

enum CpuidOutput { eax, ebx, ecx, edx };

bool cpuid_bit(unsigned leaf, unsigned subleaf, CpuidOutput output, int bit) {
  unsigned outputs[4] = {};
  __get_cpuid_count(leaf, subleaf, outputs + eax, outputs + ebx, outputs + ecx, outputs + edx);
  return outputs[output] >> bit & 1;
}

// The first condition of each says that the system saves the registers that it needs.
bool detect(Feature feature) {
  switch (feature) {
    case Feature::avx_vnni: return cpu_has_avx2() && cpuid_bit(7, 1, eax, 4);
    case Feature::avx512_vnni: return cpu_has_avx512() && cpuid_bit(7, 0, ecx, 11);
    case Feature::avx512_bf16: return cpu_has_avx512() && cpuid_bit(7, 1, eax, 5);
    default: return false;
  }
}

#elif defined(__linux__)

// The bits are those of the kernel's <asm/hwcap.h>, whose older versions lack the names.
bool detect(Feature feature) {
  switch (feature) {
    case Feature::asimddp: return getauxval(AT_HWCAP) >> 20 & 1;
    case Feature::i8mm: return getauxval(AT_HWCAP2) >> 13 & 1;
    case Feature::bf16: return getauxval(AT_HWCAP2) >> 14 & 1;
    default: return false;
  }
}

#elif defined(__APPLE__)

bool system_flag(const char* name) {
  int value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 && value != 0;
}

bool detect(Feature feature) {
  switch (feature) {
    case Feature::asimddp: return system_flag("hw.optional.arm.FEAT_DotProd");
    case Feature::i8mm: return system_flag("hw.optional.arm.FEAT_I8MM");
    case Feature::bf16: return system_flag("hw.optional.arm.FEAT_BF16");
    default: return false;
  }
}

#else

bool detect(Feature) { return false; }

#endif

}  // namespace

bool cpu_has(Feature feature) {
  static const auto found = [] {
    std::array<bool, feature_count> flags{};
    for (int i = 0; i < feature_count; ++i) flags[i] = detect(static_cast<Feature>(i));
    return flags;
  }();
  return found[static_cast<int>(feature)];
}

const char* feature_name(Feature feature) { return feature_names[static_cast<int>(feature)]; }

bool has_slow_last_cache() {
#if defined(__x86_64__)
  static const bool slow = cpu_maker() == CpuMaker::intel && cpu_has_avx512();
  return slow;
#else
  return false;
#endif
}

}  // namespace nbla::core
