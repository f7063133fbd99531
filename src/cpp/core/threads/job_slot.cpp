#include "core/threads/job_slot.hpp"

#include <algorithm>
#include <utility>

#include "core/host.hpp"
#include "core/integers.hpp"

namespace nbla::core {

static_assert(std::atomic<Seating>::is_always_lock_free);
static_assert(max_threads * JobSlot::most_tasks_per_seat <= UINT16_MAX);

std::optional<int> Seating::seat_of(int worker) const {
  if (worker >= workers) return std::nullopt;
  const int seat = (worker + workers - first_worker) % workers + 1;
  return seat < seats ? std::optional(seat) : std::nullopt;
}

JobSlot::JobSlot(int most_seats) : shares_(most_seats), tallies_(ceil_div(most_seats, seats_per_tally)) {}

// The number and the seating are a seqlock. The last store is sequentially consistent, so that a worker that
// is falling asleep either sees the job or is seen to be asleep.
Posting JobSlot::post(Seating seating, const FunctionRef<void(int64_t)>& task, int64_t first_index) {
  const Posting job{++posted_, seating};
  const FloatMode mode = float_mode();
  const int core = current_core();
  unfinished_.store(seating.tasks, std::memory_order_relaxed);
  number_.store(0, std::memory_order_relaxed);
  seating_.store(seating, std::memory_order_release);
  task_ = &task;
  first_index_ = first_index;
  float_mode_ = mode;
  caller_core_.store(core, std::memory_order_relaxed);
  number_.store(job.number);
  return job;
}

std::optional<Posting> JobSlot::posting_after(uint64_t seen) const {
  for (uint64_t number; (number = number_.load()) != seen && number != 0;) {
    const Posting job{number, seating_.load(std::memory_order_acquire)};
    if (is_latest(job)) return job;
  }
  return std::nullopt;
}

// A job ends only when each of its shares bears its number and is used up. So no later claim for it succeeds.
std::optional<JobSlot::Claim> JobSlot::claim(const Posting& job, int seat, Claimant claimant) {
  const int begin = job.seating.first_task_of(seat), end = job.seating.first_task_of(seat + 1);
  std::atomic<uint64_t>& share = shares_[seat].taken;
  uint64_t seen = share.load(std::memory_order_relaxed);
  while (seen >> 16 <= job.number) {
    const uint64_t taken = std::max(seen, job.number << 16);
    const int front = taken >> 8 & 0xff, back = taken & 0xff;
    const int spared = claimant == Claimant::slow_thief && front > 0;
    if (front + back + spared >= end - begin) break;
    const bool from_front = claimant == Claimant::owner;
    if (share.compare_exchange_weak(seen, taken + (from_front ? 1 << 8 : 1), std::memory_order_relaxed))
      return from_front ? Claim{begin + front, false} : Claim{end - 1 - back, front == 0};
  }
  return std::nullopt;
}

// Tasks after one that failed are skipped. An interrupt counts as coming before all.
void JobSlot::run_task(int task, bool is_caller) {
  if (task > failed_task_.load(std::memory_order_relaxed)) return;
  int culprit = -1;
  try {
    if (is_caller) KernelScope::poll();
    culprit = task;
    (*task_)(first_index_ + task);
  } catch (...) {
    const std::lock_guard lock(failure_mutex_);
    if (failed_task_ < culprit) return;
    failure_ = std::current_exception();
    failed_task_ = culprit;
  }
}

// Whoever completes a tally clears it, and passes on what all its threads have written.
void JobSlot::report_done(const Posting& job, int seat, int tasks) {
  const Seating& seating = job.seating;
  if (seating.seats > seats_per_tally) {
    const int first = seat / seats_per_tally * seats_per_tally;
    const int end = std::min<int>(first + seats_per_tally, seating.seats);
    const int all = seating.first_task_of(end) - seating.first_task_of(first);
    std::atomic<int>& done = tallies_[seat / seats_per_tally].done;
    if (done.fetch_add(tasks, std::memory_order_acq_rel) + tasks < all) return;
    done.store(0, std::memory_order_relaxed);
    tasks = all;
  }
  unfinished_.fetch_sub(tasks, std::memory_order_release);
}

void JobSlot::rethrow_failure() {
  if (!failure_) return;
  failed_task_ = no_failure;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace nbla::core
