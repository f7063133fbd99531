// The workers, which serve the jobs of several callers.
#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <thread>

#include "core/threads/job_slot.hpp"
#include "core/threads/topology.hpp"

namespace nbla::core {

class WorkerPool {
 public:
  // `threads` counts one caller. `usable` is how many threads the process can keep running.
  WorkerPool(int threads, Topology topology, int usable);
  ~WorkerPool();

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // A caller enters for a slot, runs any number of jobs in it, and leaves. Callers must enter and leave one
  // at a time. There is no slot for more than `most_callers`.
  std::optional<int> enter();
  void run(int slot, int64_t count, FunctionRef<void(int64_t)> task);
  void leave(int slot);
  bool has_callers() const { return entered_ != 0; }

  // A thread that leads, with the consecutive workers that take the other seats of its jobs.
  struct Team {
    WorkerPool& pool;
    int slot, first_worker, threads;

    void run(int64_t count, FunctionRef<void(int64_t)> task) const;
  };
  // The team that the calling thread leads, or null.
  static const Team* own_team();

  // Whether this is the only caller, and each thread has a core.
  bool can_split(int slot) const { return slot == 0 && entered_ == 1 && size() <= cores_; }
  // For a caller that can split the pool. It leads one team in `first`, and a worker another in `second`.
  void run_in_halves(FunctionRef<void()> first, FunctionRef<void()> second);

  // Whether the calling thread is a worker, or a caller whose job is under way.
  static bool is_within_job();

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int most_callers = 16;
  // After the callers' slots come that of the job that starts both teams, and that of the second team.
  static constexpr int leaders_slot = most_callers, second_team_slot = leaders_slot + 1;
  static constexpr int slot_count = second_team_slot + 1;
  using SeenJobs = std::array<uint64_t, slot_count>;

  struct alignas(64) Worker {
    std::atomic<bool> asleep{false};
    std::atomic<int> core{-1};  // where it last took a seat
    std::mutex mutex;
    std::condition_variable woken;
    std::thread thread;
  };
  struct Offer {
    int slot, seat;
    Posting job;
  };
  class Participant;

  Seating seating_for(int slot, int64_t count) const;
  template <class SeatingFor>
  void run_jobs(int slot, int64_t count, FunctionRef<void(int64_t)> task, const SeatingFor& seating_for);
  void serve(int worker);
  std::optional<Offer> find_job(int worker, const SeenJobs& seen) const;
  std::optional<Offer> await_job(int worker, const SeenJobs& seen);
  void wake(int worker);
  int workers_with_cores() const;

  const Topology topology_;
  const int room_;   // for so many threads at work, callers included
  const int cores_;  // less than `room_` if the pool has more threads than can run at once
  std::vector<Worker> workers_;
  std::array<std::unique_ptr<JobSlot>, slot_count> slots_;  // a caller's is made when it is first entered

  alignas(64) std::atomic<uint32_t> entered_{0};  // a bit for each slot
  std::atomic<bool> stopping_{false};
};

}  // namespace nbla::core
