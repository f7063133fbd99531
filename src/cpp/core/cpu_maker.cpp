#include "core/cpu_maker.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace nbla::core {

CpuMaker cpu_maker() {
#if defined(__x86_64__)
  static const CpuMaker maker = [] {
    unsigned start_of_name = 0, unused;
    __get_cpuid(0, &unused, &start_of_name, &unused, &unused);
    if (start_of_name == signature_INTEL_ebx) return CpuMaker::intel;
    return start_of_name == signature_AMD_ebx ? CpuMaker::amd : CpuMaker::other;
  }();
  return maker;
#else
  return CpuMaker::other;
#endif
}

}  // namespace nbla::core
