// Everything that asks the operating system or the processor.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nbla::core {

// The cores that this process may use: its affinity mask, capped by its cgroup's quota.
int usable_cores();

// Bytes of data cache that one core has to itself.
struct CacheSizes {
  int64_t l1;
  int64_t l2;
};
const CacheSizes& cache_sizes();

bool cpu_has_avx2();
bool cpu_has_avx512();

// Whole pages from the system, huge ones where it offers them. Null when there are none to be had.
void* map_pages(size_t bytes);
void unmap_pages(void* pages, size_t bytes);

// Registers what to do around fork(): before it, then in the parent or in the child.
bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// The core that this thread is running on, or -1 if that is not known.
int current_core();
// Moves this thread to another of the cores that it may use, and leaves it free to move again.
void leave_core(int core);

// Tells the processor that this thread is spinning.
void spin_pause();

// This thread's floating-point control word.
using FloatMode = uint64_t;
FloatMode float_mode();
void set_float_mode(FloatMode mode);
FloatMode with_subnormals_flushed(FloatMode mode);

}  // namespace nbla::core
