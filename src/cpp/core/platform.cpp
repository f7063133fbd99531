#include "core/platform.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <thread>

#include "core/integers.hpp"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace nbla::core {
namespace {

std::string first_line(const std::string& path) {
  char line[4096] = "";
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    if (!std::fgets(line, sizeof line, file)) line[0] = 0;
    std::fclose(file);
  }
  const std::string text = line;
  return text.substr(0, text.find('\n'));
}

// `limit` is "quota period" in microseconds; "max" or -1 stands for no quota.
int capped_by_quota(int cores, const std::string& limit) {
  long quota = 0, period = 0;
  if (std::sscanf(limit.c_str(), "%ld %ld", &quota, &period) != 2 || quota <= 0 || period <= 0) return cores;
  return static_cast<int>(std::min<int64_t>(cores, ceil_div(quota, period)));
}

int capped_by_cgroups(int cores) {
  const std::string root = "/sys/fs/cgroup";
  cores = capped_by_quota(
      cores, first_line(root + "/cpu/cpu.cfs_quota_us") + " " + first_line(root + "/cpu/cpu.cfs_period_us"));
  // In version 2 the process's own group and each one above it may set a quota.
  const std::string membership = first_line("/proc/self/cgroup");
  std::string group = membership.starts_with("0::/") ? membership.substr(3) : "/";
  while (true) {
    cores = capped_by_quota(cores, first_line(root + group + "/cpu.max"));
    if (group.empty()) return cores;
    group.erase(group.rfind('/'));
  }
}

constexpr size_t huge_page = size_t{2} << 20;

}  // namespace

int usable_cores() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return std::max(1, capped_by_cgroups(cores));
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = [] {
    CacheSizes found{.l1 = 32 << 10, .l2 = 512 << 10};
#if defined(_SC_LEVEL1_DCACHE_SIZE)
    if (const long l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE); l1 > 0) found.l1 = l1;
    if (const long l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0) found.l2 = l2;
#endif
    return found;
  }();
  return sizes;
}

#if defined(__linux__)

int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

#else

int current_core() { return -1; }
void leave_core(int) {}

#endif

void* map_pages(size_t bytes) {
  // Only aligned ranges can be backed by huge pages, so map more than needed and trim both ends.
  const size_t slack = bytes >= huge_page ? huge_page : 0;
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!slack) return mapped;
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % huge_page;
  char* pages = static_cast<char*>(mapped) + head;
  if (head) munmap(mapped, head);
  munmap(pages + round_up(bytes, sysconf(_SC_PAGESIZE)), slack - head);
#if defined(MADV_HUGEPAGE)
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return pages;
}

void unmap_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

#if defined(__x86_64__)

bool cpu_has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
bool cpu_has_avx512() {
  return cpu_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
void spin_pause() { _mm_pause(); }
FloatMode float_mode() { return _mm_getcsr(); }
void set_float_mode(FloatMode mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
FloatMode with_subnormals_flushed(FloatMode mode) {
  constexpr FloatMode flush_results = 1 << 15, flush_operands = 1 << 6;
  return mode | flush_results | flush_operands;
}

#elif defined(__aarch64__)

bool cpu_has_avx2() { return false; }
bool cpu_has_avx512() { return false; }
void spin_pause() { asm volatile("yield"); }
FloatMode float_mode() {
  FloatMode mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
FloatMode with_subnormals_flushed(FloatMode mode) { return mode | 1 << 24; }

#else
#error "nbla runs on x86-64 and AArch64"
#endif

}  // namespace nbla::core
