#include "core/threads/task_recorder.hpp"

#include <algorithm>
#include <ctime>
#include <utility>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/threads/worker_pool.hpp"

namespace nbla::core {
namespace {

thread_local TaskRecorder* active_recorder = nullptr;

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double thread_seconds() {
#if defined(_WIN32)
  return wall_seconds();  // Windows counts a thread's time in ticks of some milliseconds.
#else
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
#endif
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

TaskRecorder::TaskRecorder(int threads) : threads_(threads), outer_(active_recorder) {
  NBLA_REQUIRE(threads >= 1 && threads <= max_threads, "the number of threads must be from 1 to {}, got {}",
               max_threads, threads);
  lap();
  active_recorder = this;
}

TaskRecorder::~TaskRecorder() { active_recorder = outer_; }

TaskRecorder* TaskRecorder::active() { return active_recorder; }

// The thread's clock leaves out the time of other programs, but reading it is a system call. The wall clock
// is cheap, and is read on either side of that call.
double TaskRecorder::lap() {
  const double by_wall = wall_seconds() - wall_start_, now = thread_seconds();
  const double by_thread = now - std::exchange(thread_start_, now);
  wall_start_ = wall_seconds();
  return std::min(by_wall, by_thread);
}

void TaskRecorder::run(int64_t count, FunctionRef<void(int64_t)> task) {
  times_.serial += lap();
  struct WithinTask {
    bool& flag;
    ~WithinTask() { flag = false; }
  } within{within_task_ = true};
  std::vector<double>& tasks = times_.jobs.emplace_back(count);
  lap();  // The recorder's own time does not count.
  for (int64_t index = 0; index < count; ++index) {
    KernelScope::poll();
    task(index);
    tasks[index] = lap();
  }
}

void TaskRecorder::run_pair(FunctionRef<void()> first, FunctionRef<void()> second) {
  times_.serial += lap();
  for (const FunctionRef<void()>& work : {first, second}) {
    TaskRecorder half(threads_ / 2);
    work();
    times_.halves.push_back(half.take());
  }
  lap();
}

TaskTimes TaskRecorder::take() {
  times_.serial += lap();
  return std::exchange(times_, {});
}

// The caller's task waits for the other to start, so that the caller cannot run both.
double measure_job_round_trip() {
  constexpr size_t enough_trips = 500;
  constexpr double longest_wait = 0.1;
  if (usable_cores() < 2 || WorkerPool::is_within_job()) return 0;
  WorkerPool pool(2, Topology(), 2);
  const int slot = *pool.enter();
  std::vector<double> trips;
  const double deadline = wall_seconds() + longest_wait;
  for (double start; trips.size() < enough_trips && (start = wall_seconds()) < deadline;) {
    std::atomic<bool> started{false};
    pool.run(slot, 2, [&](int64_t task) {
      if (task == 1) started = true;
      while (!started && wall_seconds() < deadline) spin_pause();
    });
    trips.push_back(wall_seconds() - start);
  }
  return trips.size() < enough_trips ? 0 : median_of(trips);
}

}  // namespace nbla::core
