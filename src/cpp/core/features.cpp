#include "core/features.hpp"

#include <array>

#include "core/platform.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace nbla::core {
namespace {

struct FeatureBit {
  const char* name;
  unsigned leaf, subleaf;
  int output;  // of CPUID: 0 for EAX, up to 3 for EDX
  int bit;
  bool (*is_usable)();  // whether the system saves the registers that it needs
};

// In the order of Feature.
constexpr FeatureBit feature_bits[feature_count] = {{"f16c", 1, 0, 2, 29, cpu_has_avx2},
                                                    {"avx_vnni", 7, 1, 0, 4, cpu_has_avx2},
                                                    {"avx512_vnni", 7, 0, 2, 11, cpu_has_avx512},
                                                    {"avx512_bf16", 7, 1, 0, 5, cpu_has_avx512}};

bool is_set(const FeatureBit& feature) {
  unsigned outputs[4] = {};
#if defined(__x86_64__)
  __get_cpuid_count(feature.leaf, feature.subleaf, outputs, outputs + 1, outputs + 2, outputs + 3);
#endif
  return feature.is_usable() && (outputs[feature.output] >> feature.bit & 1);
}

}  // namespace

bool cpu_has(Feature feature) {
  static const auto found = [] {
    std::array<bool, feature_count> flags{};
    for (int i = 0; i < feature_count; ++i) flags[i] = is_set(feature_bits[i]);
    return flags;
  }();
  return found[static_cast<int>(feature)];
}

const char* feature_name(Feature feature) { return feature_bits[static_cast<int>(feature)].name; }

}  // namespace nbla::core
