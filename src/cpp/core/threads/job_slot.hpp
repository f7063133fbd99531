// Where one caller of the pool posts its jobs, one after the other.
//
// A job has a seat for each thread that it can use, and each seat has a contiguous share of the tasks. Seat 0
// is the caller's. A job ends when its tasks are done, not when every worker has shown up, so a worker may
// hold a posting that is long out of date. It can then claim nothing, and only a claimed task, which keeps
// its job from ending, entitles it to the rest of the slot.
#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <optional>
#include <vector>

#include "core/platform.hpp"
#include "core/thread_pool.hpp"

namespace nbla::core {

// The seats after the caller's go to consecutive workers, which wrap around at `workers`.
struct alignas(8) Seating {
  uint16_t tasks, seats, first_worker, workers;

  int worker_in(int seat) const { return (first_worker + seat - 1) % workers; }
  std::optional<int> seat_of(int worker) const;
  int first_task_of(int seat) const { return (tasks * seat + seats - 1) / seats; }
};

struct Posting {
  uint64_t number;  // counts the slot's jobs from 1
  Seating seating;
};

class JobSlot {
 public:
  static constexpr int most_tasks_per_seat = 255;

  explicit JobSlot(int most_seats);

  // For the caller, once its last job is finished. The job's tasks are task(first_index) and those after it.
  Posting post(Seating seating, const FunctionRef<void(int64_t)>& task, int64_t first_index);
  bool is_finished() const { return unfinished_.load(std::memory_order_acquire) == 0; }
  void rethrow_failure();

  // The latest job, unless it has the number `seen`.
  std::optional<Posting> posting_after(uint64_t seen) const;
  bool is_latest(const Posting& job) const { return number_.load(std::memory_order_relaxed) == job.number; }
  int caller_core() const { return caller_core_.load(std::memory_order_relaxed); }

  // An owner takes its tasks from the front, and thieves from the back. A slow thief leaves the last one to
  // an owner that is at work.
  enum class Claimant { owner, thief, slow_thief };
  struct Claim {
    int task;
    bool owner_is_absent;
  };
  std::optional<Claim> claim(const Posting& job, int seat, Claimant claimant);

  // For a thread that has claimed tasks and not yet reported them as done.
  FloatMode caller_float_mode() const { return float_mode_; }
  void run_task(int task, bool is_caller);
  void report_done(const Posting& job, int seat, int tasks);

 private:
  // A job's number, and how many tasks have been taken from the front and from the back: 48, 8 and 8 bits.
  // With an earlier number, none has been taken. So posting a job touches no share.
  struct alignas(64) Share {
    std::atomic<uint64_t> taken{0};
  };
  // Neighbouring seats count their finished tasks together, so that few threads write to any one counter.
  static constexpr int seats_per_tally = 8;
  struct alignas(64) Tally {
    std::atomic<int> done{0};
  };
  static constexpr int no_failure = INT32_MAX;

  std::vector<Share> shares_;
  std::vector<Tally> tallies_;

  alignas(64) std::atomic<uint64_t> number_{0};  // 0 while the next job is being written
  std::atomic<Seating> seating_{};
  const FunctionRef<void(int64_t)>* task_ = nullptr;
  int64_t first_index_ = 0;
  FloatMode float_mode_ = 0;
  std::atomic<int> caller_core_{-1};
  std::atomic<int> failed_task_{no_failure};

  alignas(64) std::atomic<int> unfinished_{0};
  uint64_t posted_ = 0;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace nbla::core
