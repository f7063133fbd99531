#include "core/thread_pool.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/integers.hpp"
#include "core/platform.hpp"
#include "core/poison.hpp"

namespace nbla::core {
namespace {

// Waking a sleeping thread takes tens of microseconds, which is longer than many kernels run.
constexpr std::chrono::microseconds spin_time{300};

// Spins until `ready` holds or the spin time is over, and says which it was.
template <class Ready>
bool spin_until(const Ready& ready) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      spin_pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + spin_time;
    if (now > *deadline) return false;
  }
}

struct ScratchBlock {
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, std::align_val_t{64}); }
  };

  void grow(size_t size) {
    *this = {};
    memory.reset(::operator new(size, std::align_val_t{64}));
    bytes = size;
  }

  std::unique_ptr<void, Free> memory;
  size_t bytes = 0;
};

// One block for each level of nesting.
struct ScratchStack {
  std::vector<ScratchBlock> blocks;
  size_t depth = 0;
};
thread_local ScratchStack scratch_stack;

// The most that any thread has needed at each level, if that is no more than a cache's worth.
constexpr size_t most_foreseen_scratch = 8 << 20;
std::atomic<size_t> foreseen_scratch[8];

// Any worker may be handed any task. So each takes in advance what the others have needed.
// Pages that it never touches cost nothing.
void foresee_scratch() try {
  std::vector<ScratchBlock>& blocks = scratch_stack.blocks;
  blocks.resize(std::max(blocks.size(), std::size(foreseen_scratch)));
  for (size_t level = 0; level < std::size(foreseen_scratch); ++level) {
    const size_t bytes = foreseen_scratch[level].load(std::memory_order_relaxed);
    if (blocks[level].bytes < bytes) blocks[level].grow(bytes);
  }
} catch (const std::bad_alloc&) {
  // A task that does need the memory will report this.
}

// The unclaimed tasks of one thread, as one word so that both ends can be claimed without a lock.
class alignas(64) Share {
 public:
  static constexpr int64_t none = -1;

  void reset(uint64_t begin, uint64_t end) { range_.store(begin << 32 | end, std::memory_order_release); }

  int64_t claim(bool from_front) {
    uint64_t range = range_.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t begin = range >> 32, end = range & 0xffffffff;
      if (begin == end) return none;
      const uint64_t rest = from_front ? range + (uint64_t{1} << 32) : range - 1;
      if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire))
        return from_front ? begin : end - 1;
    }
  }

 private:
  std::atomic<uint64_t> range_{0};
};

// A job ends when its tasks are done, not when every worker has shown up. A worker reads the job only
// after it has claimed a task, which keeps that job from ending under it.
class Pool {
 public:
  explicit Pool(int threads) : shares_(threads) {
    try {
      for (int self = 1; self < threads; ++self) workers_.emplace_back([this, self] { serve(self); });
    } catch (const std::system_error&) {
      // The shares of threads that could not start are taken by the others.
    }
  }

  ~Pool() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  int size() const { return static_cast<int>(shares_.size()); }

  void run(int64_t count, FunctionRef<void(int64_t)> task) {
    task_ = &task;
    float_mode_ = float_mode();
    caller_core_.store(current_core(), std::memory_order_relaxed);
    failed_task_.store(INT64_MAX, std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    for (int i = 0; i < size(); ++i) {
      shares_[i].reset(ceil_div(count * i, size()), ceil_div(count * (i + 1), size()));
    }
    announce();
    drain(0);
    const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
    while (!spin_until(finished)) std::this_thread::yield();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void announce() {
    ++generation_;
    if (sleepers_ > 0) {
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
  }

  void serve(int self) {
    uint64_t seen = 0;
    std::chrono::steady_clock::time_point next_move;
    const auto announced = [&] { return generation_ != seen; };
    while (!stopping_) {
      if (!spin_until(announced)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, announced);
        --sleepers_;
      }
      seen = generation_;
      avoid_caller(next_move);
      drain(self);
      foresee_scratch();
    }
  }

  // Linux often wakes a thread on the core of the thread that woke it, and can leave the two there for
  // seconds while another core is idle.
  void avoid_caller(std::chrono::steady_clock::time_point& next_move) const {
    constexpr std::chrono::milliseconds rest{20};
    const int core = current_core();
    if (core < 0 || core != caller_core_.load(std::memory_order_relaxed)) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_move) return;
    next_move = now + rest;
    leave_core(core);
  }

  void drain(int self) {
    int64_t done = 0;
    for (int offset = 0; offset < size(); ++offset) {
      Share& share = shares_[(self + offset) % size()];
      for (int64_t index; (index = share.claim(offset == 0)) != Share::none; ++done) {
        if (done == 0 && self != 0) set_float_mode(float_mode_);
        run_task(index, self == 0);
      }
    }
    if (done) unfinished_.fetch_sub(done, std::memory_order_release);
  }

  // Tasks after one that failed are skipped. An interrupt counts as coming before all.
  void run_task(int64_t index, bool is_caller) {
    if (index > failed_task_.load(std::memory_order_relaxed)) return;
    int64_t culprit = -1;
    try {
      if (is_caller) KernelScope::poll();
      culprit = index;
      (*task_)(index);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (failed_task_ < culprit) return;
      error_ = std::current_exception();
      failed_task_ = culprit;
    }
  }

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;

  alignas(64) std::atomic<uint64_t> generation_{0};
  const FunctionRef<void(int64_t)>* task_ = nullptr;
  FloatMode float_mode_ = 0;
  std::atomic<int64_t> failed_task_{0};
  std::atomic<int> caller_core_{-1};
  std::atomic<bool> stopping_{false};

  alignas(64) std::atomic<int64_t> unfinished_{0};

  alignas(64) std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::exception_ptr error_;
};

// Whoever sets `pool_taken` owns `pool`. The last pool is never destroyed: its threads end with the process.
std::atomic<bool> pool_taken{false};
Pool* pool = nullptr;
std::atomic<int> chosen_threads{0};

// A forked child has none of the parent's threads, so it abandons the pool and starts its own.
void abandon_pool() {
  pool = nullptr;
  pool_taken = false;
}
[[maybe_unused]] const bool survives_fork = on_fork(nullptr, nullptr, abandon_pool);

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
  return static_cast<int>(std::min<long>(count >= 1 ? count : usable_cores(), max_threads));
}

}  // namespace

int thread_count() {
  if (chosen_threads.load(std::memory_order_relaxed) == 0) chosen_threads = default_thread_count();
  return chosen_threads.load(std::memory_order_relaxed);
}

void set_thread_count(int count) {
  NBLA_REQUIRE(count >= 1 && count <= max_threads, "the number of threads must be from 1 to {}, got {}",
               max_threads, count);
  chosen_threads = count;
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> task) {
  const int threads = thread_count();
  if (count <= 1 || count > INT32_MAX || threads == 1 ||
      pool_taken.exchange(true, std::memory_order_acquire)) {
    for (int64_t index = 0; index < count; ++index) {
      if (index > 0) KernelScope::poll();
      task(index);
    }
    return;
  }
  struct Release {
    ~Release() { pool_taken.store(false, std::memory_order_release); }
  } release;
  if (!pool || pool->size() != threads) {
    delete std::exchange(pool, nullptr);
    pool = new Pool(threads);
  }
  pool->run(count, task);
}

void parallel_for(int64_t count, int64_t item_cost, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  // Below this cost, handing a task to another core takes longer than doing it.
  constexpr int64_t least_task_cost = 16384;
  // Several tasks for each thread, so that the others can make up for a slow one.
  constexpr int64_t tasks_per_thread = 8;
  const int64_t least_items = ceil_div(least_task_cost, std::max<int64_t>(item_cost, 1));
  const int64_t for_threads = thread_count() == 1 ? 1 : tasks_per_thread * thread_count();
  // An interrupt is noticed between tasks.
  constexpr int64_t most_task_cost = 1 << 26;
  const int64_t for_interrupts = count / ceil_div(most_task_cost, std::max<int64_t>(item_cost, 1));
  const int64_t tasks = std::min(count / least_items, std::max(for_threads, for_interrupts));
  if (tasks <= 1) return body(0, count);
  parallel_tasks(tasks, [&](int64_t task) { body(count * task / tasks, count * (task + 1) / tasks); });
}

Scratch::Scratch(size_t bytes) {
  ScratchStack& stack = scratch_stack;
  if (stack.depth == stack.blocks.size()) stack.blocks.emplace_back();
  ScratchBlock& block = stack.blocks[stack.depth];
  const size_t asked = bytes;
  bytes = std::max<size_t>(bytes, 1);  // Kernels add offsets to an empty block too, so it must not be null.
  if (block.bytes < bytes) {
    if (stack.depth < std::size(foreseen_scratch) && bytes <= most_foreseen_scratch) {
      std::atomic<size_t>& foreseen = foreseen_scratch[stack.depth];
      size_t known = foreseen;
      while (known < bytes && !foreseen.compare_exchange_weak(known, bytes)) continue;
      bytes = std::max(known, bytes);
    }
    block.grow(bytes);
  }
  memory_ = block.memory.get();
  poison(memory_, block.bytes);
  unpoison(memory_, asked);
  ++stack.depth;
}

Scratch::~Scratch() { --scratch_stack.depth; }

}  // namespace nbla::core
