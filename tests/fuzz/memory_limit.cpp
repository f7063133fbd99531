// A valid model can ask for any amount of memory. The fuzzers get little, so that such a model is soon
// refused.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

// The limit is on top of the address space in use, since the sanitizers have reserved terabytes of it.
extern "C" int LLVMFuzzerInitialize(int*, char***) {
  constexpr rlim_t spare_bytes = 1 << 29;
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * sysconf(_SC_PAGESIZE) + spare_bytes, RLIM_INFINITY};
  return setrlimit(RLIMIT_AS, &limit);
}
