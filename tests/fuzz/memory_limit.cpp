// A valid model can ask for any amount of memory. The fuzzers get little, so that such a model is soon
// refused.
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <new>

// AddressSanitizer's own versions end the process where they should throw. Its `nothrow` ones do not call
// these.
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void* operator new(size_t bytes, std::align_val_t alignment) {
  if (void* memory = operator new(bytes, alignment, std::nothrow)) return memory;
  throw std::bad_alloc();
}

// The limit is on top of the address space in use, since the sanitizers have reserved terabytes of it.
extern "C" int LLVMFuzzerInitialize(int*, char***) {
  constexpr rlim_t spare_bytes = 1 << 29;
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit{pages * sysconf(_SC_PAGESIZE) + spare_bytes, RLIM_INFINITY};
  return setrlimit(RLIMIT_AS, &limit);
}
