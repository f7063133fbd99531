#include "core/threads/worker_pool.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/threads/scratch.hpp"

namespace nbla::core {
namespace {

// Waking a sleeping thread takes tens of microseconds, which is longer than many kernels run. So a thread
// spins for a while before it sleeps, and for longer while a caller's region promises more jobs.
constexpr std::chrono::microseconds no_spin{0}, spin_time{300}, spin_time_in_region{2000};
// A thread that has no core to itself costs some context switches, which so much work makes up for.
constexpr std::chrono::milliseconds time_for_each_extra_thread{1};
// Seat s wakes the seats from 4 s + 1 to 4 s + 4, so no thread makes more system calls than that.
constexpr int woken_by_each = 4;

thread_local bool within_job = false;
thread_local const WorkerPool::Team* led_team = nullptr;

// So many seats for a job of `count` tasks, or for as many of them as one job can hold.
Seating seating_on(int threads, int64_t count, int first_worker, int workers) {
  const int seats = static_cast<int>(std::min<int64_t>(count, threads));
  return {.tasks = static_cast<uint16_t>(std::min<int64_t>(count, seats * JobSlot::most_tasks_per_seat)),
          .seats = static_cast<uint16_t>(seats),
          .first_worker = static_cast<uint16_t>(first_worker),
          .workers = static_cast<uint16_t>(workers)};
}

// While it lives, a task's thread can post jobs of its own, to this team.
struct Leadership {
  explicit Leadership(const WorkerPool::Team& team) {
    led_team = &team;
    within_job = false;
  }
  ~Leadership() {
    led_team = nullptr;
    within_job = true;
  }
  Leadership(const Leadership&) = delete;
};

// Spins until `ready` holds, or for as long as `patience` gives, and says which it was.
template <class Ready, class Patience>
bool spin_until(const Ready& ready, const Patience& patience) {
  std::optional<std::chrono::steady_clock::time_point> start;
  while (true) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      spin_pause();
    }
    const auto now = std::chrono::steady_clock::now();
    if (!start) start = now;
    if (now - *start >= patience()) return false;
  }
}

// Linux often wakes a thread on the core of the thread that woke it, and can leave the two there for seconds
// while another core is idle.
void avoid_core(int core, std::chrono::steady_clock::time_point& next_move) {
  constexpr std::chrono::milliseconds rest{20};
  if (core < 0 || core != current_core()) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_move) return;
  next_move = now + rest;
  leave_core(core);
}

}  // namespace

// What one thread does for one job.
class WorkerPool::Participant {
 public:
  Participant(WorkerPool& pool, const Offer& offer)
      : pool_(pool), slot_(*pool.slots_[offer.slot]), job_(offer.job), seat_(offer.seat) {}

  // After its own share, a thread looks at those 1, 2, 4, ... seats further on, and first at those whose
  // owners are near it. It goes on to all the others only if it finds that threads are missing. The caller
  // always does, as long as it has to wait, so no task can be left over.
  void work() {
    wake_next_seats();
    drain(seat_);
    const int seats = job_.seating.seats;
    const bool uniform = pool_.topology_.is_uniform();
    for (int distance = 1; !uniform && distance < seats && !is_over(); distance *= 2) {
      const int victim = (seat_ + distance) % seats;
      if (pool_.topology_.are_near(core_of(seat_), core_of(victim))) drain(victim);
    }
    for (int distance = 1; distance < seats && !is_over(); distance *= 2) drain((seat_ + distance) % seats);
    if (!is_caller() && !met_absent_owner_) return;
    for (int distance = 3; distance < seats && !is_over(); ++distance) drain((seat_ + distance) % seats);
  }

  bool woke_extra_threads() const { return extra_threads_ > 0; }

 private:
  bool is_caller() const { return seat_ == 0; }
  // A worker stays away from the counter that the caller waits on.
  bool is_over() const { return is_caller() ? slot_.is_finished() : !slot_.is_latest(job_); }

  int core_of(int seat) const {
    if (seat == 0) return slot_.caller_core();
    return pool_.workers_[job_.seating.worker_in(seat)].core.load(std::memory_order_relaxed);
  }

  JobSlot::Claimant claimant_for(int seat) const {
    if (seat == seat_) return JobSlot::Claimant::owner;
    const Topology& topology = pool_.topology_;
    const bool slow = !topology.is_uniform() && topology.is_slower(core_of(seat_), core_of(seat));
    return slow ? JobSlot::Claimant::slow_thief : JobSlot::Claimant::thief;
  }

  void drain(int seat) {
    const JobSlot::Claimant claimant = claimant_for(seat);
    int done = 0;
    for (; const std::optional<JobSlot::Claim> claim = slot_.claim(job_, seat, claimant); ++done) {
      met_absent_owner_ |= claim->owner_is_absent;
      if (done == 0 && !is_caller()) set_float_mode(slot_.caller_float_mode());
      if (is_caller() && pool_.cores_ < job_.seating.seats) wake_extra_thread();
      slot_.run_task(claim->task, is_caller());
    }
    if (done > 0) slot_.report_done(job_, seat, done);
  }

  void wake_next_seats() const {
    const int first = woken_by_each * seat_ + 1,
              end = std::min<int>(first + woken_by_each, job_.seating.seats);
    for (int seat = first; seat < end; ++seat) {
      const int worker = job_.seating.worker_in(seat);
      if (pool_.workers_[worker].asleep && worker < pool_.workers_with_cores() && !slot_.is_finished())
        pool_.wake(worker);
    }
  }

  // Threads beyond the cores join a job one by one, as it lasts.
  void wake_extra_thread() {
    const Clock::time_point now = Clock::now();
    if (!last_extra_) last_extra_ = now;
    if (now - *last_extra_ < time_for_each_extra_thread) return;
    last_extra_ = now;
    const int worker = pool_.workers_with_cores() + extra_threads_++;
    if (job_.seating.seat_of(worker)) pool_.wake(worker);
  }

  WorkerPool& pool_;
  JobSlot& slot_;
  const Posting job_;
  const int seat_;
  bool met_absent_owner_ = false;
  int extra_threads_ = 0;
  std::optional<Clock::time_point> last_extra_;
};

WorkerPool::WorkerPool(int threads, Topology topology, int usable)
    : topology_(std::move(topology)),
      room_(std::max(threads, usable)),
      cores_(std::min(room_, std::max(usable, topology_.allowed_cores()))),
      workers_(threads - 1) {
  for (const int slot : {leaders_slot, second_team_slot}) slots_[slot] = std::make_unique<JobSlot>(threads);
  try {
    for (int worker = 0; worker < threads - 1; ++worker)
      workers_[worker].thread = std::thread([this, worker] { serve(worker); });
  } catch (const std::exception&) {
    // The shares of threads that could not start are taken by the others.
  }
}

WorkerPool::~WorkerPool() {
  stopping_ = true;
  for (int worker = 0; worker < std::ssize(workers_); ++worker) wake(worker);
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
}

bool WorkerPool::is_within_job() { return within_job; }

const WorkerPool::Team* WorkerPool::own_team() { return led_team; }

std::optional<int> WorkerPool::enter() {
  const int slot = std::countr_one(entered_.load());
  if (slot == most_callers) return std::nullopt;
  if (!slots_[slot]) slots_[slot] = std::make_unique<JobSlot>(size());
  entered_ |= 1u << slot;
  return slot;
}

void WorkerPool::leave(int slot) { entered_ &= ~(1u << slot); }

// So many workers, from the first on, have a core that no caller needs.
int WorkerPool::workers_with_cores() const {
  return std::max(0, cores_ - std::max(1, std::popcount(entered_.load())));
}

// Each further caller takes the place of a worker, unless there are cores to spare. Callers start at
// different workers, and so keep out of each other's way until they need more than their part.
Seating WorkerPool::seating_for(int slot, int64_t count) const {
  const uint32_t entered = entered_.load(std::memory_order_relaxed);
  const int callers = std::popcount(entered), earlier = std::popcount(entered & ((1u << slot) - 1));
  const int workers = std::clamp(room_ - callers, 0, size() - 1);
  return seating_on(workers + 1, count, cores_ < room_ ? 0 : workers * earlier / callers, workers);
}

template <class SeatingFor>
void WorkerPool::run_jobs(int slot, int64_t count, FunctionRef<void(int64_t)> task,
                          const SeatingFor& seating_for) {
  struct WithinJob {
    WithinJob() { within_job = true; }
    ~WithinJob() { within_job = false; }
  } within;
  JobSlot& own = *slots_[slot];
  for (int64_t first = 0; first < count;) {
    const Posting job = own.post(seating_for(count - first), task, first);
    Participant caller(*this, {slot, 0, job});
    caller.work();
    // The thread that is awaited may need this core.
    const auto patience = [&] { return caller.woke_extra_threads() ? no_spin : spin_time; };
    while (!spin_until([&] { return own.is_finished(); }, patience)) std::this_thread::yield();
    own.rethrow_failure();
    first += job.seating.tasks;
  }
}

void WorkerPool::run(int slot, int64_t count, FunctionRef<void(int64_t)> task) {
  run_jobs(slot, count, task, [&](int64_t left) { return seating_for(slot, left); });
}

void WorkerPool::Team::run(int64_t count, FunctionRef<void(int64_t)> task) const {
  pool.run_jobs(slot, count, task,
                [&](int64_t left) { return seating_on(threads, left, first_worker, pool.size() - 1); });
}

// The worker between the two teams leads the second. If it does not turn up, the caller leads both in turn.
void WorkerPool::run_in_halves(FunctionRef<void()> first, FunctionRef<void()> second) {
  const int half = size() / 2;
  const Team teams[] = {{*this, 0, 0, half}, {*this, second_team_slot, half, half}};
  const Team leaders{*this, leaders_slot, half - 1, 2};
  leaders.run(2, [&](int64_t team) {
    const Leadership leadership(teams[team]);
    team == 0 ? first() : second();
  });
}

void WorkerPool::serve(int worker) {
  within_job = true;
  SeenJobs seen{};
  Clock::time_point next_move;
  while (!stopping_) {
    if (const std::optional<Offer> offer = await_job(worker, seen)) {
      seen[offer->slot] = offer->job.number;
      if (worker < cores_ - 1) avoid_core(slots_[offer->slot]->caller_core(), next_move);
      std::atomic<int>& core = workers_[worker].core;
      if (!topology_.is_uniform() && core != current_core()) core = current_core();
      Participant(*this, *offer).work();
    }
    foresee_scratch();
  }
}

// Of several jobs, the one in which it has the lowest seat.
std::optional<WorkerPool::Offer> WorkerPool::find_job(int worker, const SeenJobs& seen) const {
  std::optional<Offer> best;
  for (uint32_t slots = entered_ | 1u << leaders_slot | 1u << second_team_slot; slots != 0;
       slots &= slots - 1) {
    const int slot = std::countr_zero(slots);
    const std::optional<Posting> job = slots_[slot]->posting_after(seen[slot]);
    const std::optional<int> seat = job ? job->seating.seat_of(worker) : std::nullopt;
    if (seat && (!best || *seat < best->seat)) best = Offer{slot, *seat, *job};
  }
  return best;
}

// A worker without a core of its own takes a job only when it is woken for it.
std::optional<WorkerPool::Offer> WorkerPool::await_job(int worker, const SeenJobs& seen) {
  std::optional<Offer> offer;
  const auto has_core = [&] { return worker < workers_with_cores(); };
  const auto ready = [&] { return (has_core() && (offer = find_job(worker, seen))) || stopping_; };
  const auto patience = [&] {
    return !has_core() ? no_spin : has_callers() ? spin_time_in_region : spin_time;
  };
  if (spin_until(ready, patience)) return offer;
  Worker& self = workers_[worker];
  std::unique_lock lock(self.mutex);
  self.asleep = true;
  if (ready()) self.asleep = false;
  self.woken.wait(lock, [&] { return !self.asleep; });
  return find_job(worker, seen);
}

void WorkerPool::wake(int worker) {
  Worker& sleeper = workers_[worker];
  if (!sleeper.asleep.exchange(false)) return;
  {
    const std::lock_guard lock(sleeper.mutex);
  }  // It is now either waiting, or past its look at the flag.
  sleeper.woken.notify_one();
}

}  // namespace nbla::core
