// The measurements from which a run on many cores is simulated (nbla/graph/scaling.py).
#pragma once

#include <vector>

#include "core/thread_pool.hpp"

namespace nbla::core {

// In seconds of the thread's processor time, which other programs do not add to.
struct TaskTimes {
  double serial = 0;                      // outside any job
  std::vector<std::vector<double>> jobs;  // of each task
  std::vector<TaskTimes> halves;          // two for each `run_together`
};

// While it lives, the kernels that this thread calls cut their work for so many threads. This thread runs all
// the tasks, and times them.
class TaskRecorder {
 public:
  explicit TaskRecorder(int threads);
  ~TaskRecorder();
  TaskRecorder(const TaskRecorder&) = delete;

  // The calling thread's, or null.
  static TaskRecorder* active();

  int threads() const { return within_task_ ? 1 : threads_; }
  void run(int64_t count, FunctionRef<void(int64_t)> task);
  void run_pair(FunctionRef<void()> first, FunctionRef<void()> second);

  // What has been recorded since the last time.
  TaskTimes take();

 private:
  double lap();

  int threads_;
  TaskRecorder* outer_;
  bool within_task_ = false;
  double wall_start_ = 0, thread_start_ = 0;
  TaskTimes times_;
};

// How long a job of two empty tasks takes on two cores, from its posting until the caller sees its end. It is
// measured now. Zero if no second core turns up.
double measure_job_round_trip();

}  // namespace nbla::core
