// The one pool of threads.
//
// Results must not depend on the number of threads. So the cut of a sum into tasks follows from shapes
// alone; `thread_count` may only guide cuts that leave every result bit the same.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/function_ref.hpp"

namespace nbla::core {

constexpr int max_threads = 256;

// NBLA_NUM_THREADS, else OMP_NUM_THREADS, else the usable cores. The caller counts as one.
int thread_count();
void set_thread_count(int count);

// Runs task(0) ... task(count - 1) and returns when all are done. Each thread starts on its own
// contiguous share, so consecutive calls find their data in the same core's cache, and then takes tasks
// from the far end of the others' shares. A call made inside a task runs on the calling thread. If
// tasks throw, the exception of the lowest one is passed on.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t task)> task);

// Covers [0, count) with calls of body(begin, end). `item_cost` is roughly the number of floats that
// one item reads and writes; small jobs stay on the calling thread. The cut depends on the number of
// threads, so items must be independent of each other.
void parallel_for(int64_t count, int64_t item_cost, FunctionRef<void(int64_t begin, int64_t end)> body);

// Runs both at once, each with half of the threads for its own jobs. Where the halves would not have cores to
// themselves, it runs one after the other. If both throw, the exception of the first is passed on.
void run_together(FunctionRef<void()> first, FunctionRef<void()> second);

// Cache-sized working memory that belongs to the calling thread, aligned to 64 bytes. It lasts until the
// object is destroyed, and objects nest. Once a thread has seen a size, taking it allocates nothing.
class Scratch {
 public:
  explicit Scratch(size_t bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  NBLA_INLINE T* as() const {
    return static_cast<T*>(memory_);
  }

 private:
  void* memory_;
};

}  // namespace nbla::core
