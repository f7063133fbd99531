// How many threads there are, and how a calling thread comes by a place in the pool.
#include "core/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/integers.hpp"
#include "core/platform.hpp"
#include "core/threads/parallel_region.hpp"
#include "core/threads/task_recorder.hpp"
#include "core/threads/worker_pool.hpp"

namespace nbla::core {
namespace {

std::atomic<int> chosen_threads{0};

// A pool that one of another size has replaced ends when its last caller leaves. The last pool is never
// destroyed: its threads end with the process.
std::mutex pool_mutex;  // guards the next line, and entering and leaving any pool
WorkerPool* current_pool = nullptr;

void delete_if_abandoned(WorkerPool* pool) {
  if (pool && pool != current_pool && !pool->has_callers()) delete pool;
}

// A thread's place in a pool, from the first job of its outermost region to that region's end.
struct PoolPlace {
  WorkerPool* pool = nullptr;
  int slot = 0;
  int open_regions = 0;

  // False if the pool has all the callers that it can take.
  bool enter(int threads) {
    if (pool && pool->size() == threads) return true;
    leave();
    const std::lock_guard lock(pool_mutex);
    if (!current_pool || current_pool->size() != threads)
      delete_if_abandoned(std::exchange(current_pool, new WorkerPool(threads, Topology(), usable_cores())));
    const std::optional<int> free_slot = current_pool->enter();
    if (!free_slot) return false;
    pool = current_pool;
    slot = *free_slot;
    return true;
  }

  void leave() {
    if (!pool) return;
    const std::lock_guard lock(pool_mutex);
    pool->leave(slot);
    delete_if_abandoned(std::exchange(pool, nullptr));
  }
};
thread_local PoolPlace own_place;

// A forked child has none of the parent's threads, so it abandons the pool and starts its own.
void abandon_pool() {
  current_pool = own_place.pool = nullptr;
  pool_mutex.unlock();
}
[[maybe_unused]] const bool pool_survives_fork =
    on_fork([] { pool_mutex.lock(); }, [] { pool_mutex.unlock(); }, abandon_pool);

int default_thread_count() {
  if (const char* text = std::getenv("NBLA_NUM_THREADS"); text && *text) {
    char* end = nullptr;
    const long count = std::strtol(text, &end, 10);
    NBLA_REQUIRE(!*end && count >= 1 && count <= max_threads,
                 "NBLA_NUM_THREADS must be a number from 1 to {}, got '{}'", max_threads, text);
    return static_cast<int>(count);
  }
  // OpenMP allows a list; the first entry is for the outermost level.
  const char* text = std::getenv("OMP_NUM_THREADS");
  const long count = text ? std::strtol(text, nullptr, 10) : 0;
  return static_cast<int>(
      std::min<long>(count >= 1 ? count : Topology().worthwhile_threads(usable_cores()), max_threads));
}

}  // namespace

// A job within a task runs on that task's thread, so it should not be cut for others.
int thread_count() {
  if (WorkerPool::is_within_job()) return 1;
  if (const WorkerPool::Team* team = WorkerPool::own_team()) return team->threads;
  if (const TaskRecorder* recorder = TaskRecorder::active()) return recorder->threads();
  if (chosen_threads.load(std::memory_order_relaxed) == 0) {
    int unset = 0;
    chosen_threads.compare_exchange_strong(unset, default_thread_count());
  }
  return chosen_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int count) {
  NBLA_REQUIRE(count >= 1 && count <= max_threads, "the number of threads must be from 1 to {}, got {}",
               max_threads, count);
  chosen_threads = count;
}

void begin_parallel_region() { ++own_place.open_regions; }

void end_parallel_region() {
  if (--own_place.open_regions == 0) own_place.leave();
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> task) {
  const int threads = thread_count();
  if (count > 1 && threads > 1) {
    if (const WorkerPool::Team* team = WorkerPool::own_team()) return team->run(count, task);
    if (TaskRecorder* recorder = TaskRecorder::active()) return recorder->run(count, task);
    const ParallelRegion region;
    if (own_place.enter(threads)) return own_place.pool->run(own_place.slot, count, task);
  }
  for (int64_t index = 0; index < count; ++index) {
    if (index > 0) KernelScope::poll();
    task(index);
  }
}

void run_together(FunctionRef<void()> first, FunctionRef<void()> second) {
  const ParallelRegion region;
  if (const int threads = thread_count(); threads > 1 && !WorkerPool::own_team()) {
    if (TaskRecorder* recorder = TaskRecorder::active()) return recorder->run_pair(first, second);
    if (own_place.enter(threads) && own_place.pool->can_split(own_place.slot))
      return own_place.pool->run_in_halves(first, second);
  }
  first();
  second();
}

void parallel_for(int64_t count, int64_t item_cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  // Below this cost, handing a task to another core takes longer than doing it.
  constexpr int64_t least_task_cost = 16384;
  // Several tasks for each thread, so that the others can make up for a slow one.
  constexpr int64_t tasks_per_thread = 8;
  const int64_t least_items = ceil_div(least_task_cost, std::max<int64_t>(item_cost, 1));
  const int64_t threads = thread_count(), most_tasks = count / least_items;
  // A whole number of tasks for each thread, or the last round would leave most of them idle.
  const int64_t for_threads =
      threads == 1 ? 1 : threads * std::clamp<int64_t>(most_tasks / threads, 1, tasks_per_thread);
  // An interrupt is noticed between tasks.
  constexpr int64_t most_task_cost = 1 << 26;
  const int64_t for_interrupts = count / ceil_div(most_task_cost, std::max<int64_t>(item_cost, 1));
  const int64_t tasks = std::min(most_tasks, std::max(for_threads, for_interrupts));
  if (tasks <= 1) return body(0, count);
  parallel_tasks(tasks, [&](int64_t task) { body(count * task / tasks, count * (task + 1) / tasks); });
}

}  // namespace nbla::core
