// Usage: pool_checks NAME [FOLDER]. Tasks write plain memory, so ThreadSanitizer sees any missing order.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>

#include "core/threads/parallel_region.hpp"
#include "core/threads/worker_pool.hpp"

#define EXPECT(condition) \
  ((condition) ? void() : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), std::_Exit(1)))

namespace {

using namespace nbla::core;
using Runner = std::function<void(int64_t, FunctionRef<void(int64_t)>)>;

std::string system_root;

void in_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::thread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(body, i);
  for (std::thread& thread : threads) thread.join();
}

// Now and then a task gives its core away, so that many threads come by tasks on a machine with few.
void check_jobs(const Runner& run, int seed, int jobs) {
  std::minstd_rand random(seed + 1);
  for (int job = 0; job < jobs; ++job) {
    const int64_t count = 1 + random() % (job % 50 == 0 ? 20'000 : job % 2 ? 100 : 5);
    const int64_t sleeper = job % 8 == 0 ? random() % count : -1;
    std::vector<int> runs(count, job);
    run(count, [&](int64_t task) {
      ++runs[task];
      if (task == sleeper) std::this_thread::sleep_for(std::chrono::microseconds(200));
    });
    EXPECT(std::ranges::count(runs, job + 1) == count);
  }
}

// Each task waits for all the others to start.
void meet(const Runner& run, int threads) {
  std::atomic<int> arrived{0};
  run(threads, [&](int64_t) {
    for (++arrived; arrived < threads;) std::this_thread::yield();
  });
}

Runner slot_of(WorkerPool& pool) {
  return [&pool, slot = *pool.enter()](int64_t count, FunctionRef<void(int64_t)> task) {
    pool.run(slot, count, task);
  };
}

void each_task_runs_once() {
  for (const int threads : {2, 3, 9, 32}) {
    set_thread_count(threads);
    check_jobs(parallel_tasks, threads, 200);
  }
}

// A pool that is told of more cores than there are uses all its threads at once.
void all_seats_are_taken() {
  WorkerPool pool(21, Topology(system_root), 21);
  const Runner run = slot_of(pool);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // The workers fall asleep.
    meet(run, 21);
    check_jobs(run, round, 60);
  }
}

void a_job_takes_only_the_threads_that_it_can_use() {
  WorkerPool pool(12, Topology(), 12);
  const Runner run = slot_of(pool);
  std::mutex mutex;
  std::map<std::thread::id, int> tasks_by_thread;
  for (int job = 0; job < 50; ++job) {
    run(3, [&](int64_t) {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
      const std::lock_guard lock(mutex);
      ++tasks_by_thread[std::this_thread::get_id()];
    });
  }
  EXPECT(tasks_by_thread.size() <= 3);
}

void callers_share_the_workers() {
  WorkerPool pool(12, Topology(system_root), 12);
  const Runner runners[] = {slot_of(pool), slot_of(pool), slot_of(pool)};
  std::atomic<int> arrived{0};
  in_threads(3, [&](int caller) {
    runners[caller](4, [&](int64_t) {
      for (++arrived; arrived < 12;) std::this_thread::yield();
    });
    check_jobs(runners[caller], caller, 100);
  });
}

void the_size_may_change_under_many_callers() {
  in_threads(20, [](int caller) {
    for (int round = 0; round < 5; ++round) {
      if (caller % 5 == 0) set_thread_count(1 + (caller + round) * 7 % 24);
      const ParallelRegion region;
      check_jobs(parallel_tasks, caller + round, 6);
    }
  });
}

void the_lowest_exception_is_passed_on() {
  WorkerPool pool(10, Topology(), 10);
  const Runner run = slot_of(pool);
  for (int job = 0; job < 100; ++job) {
    const int64_t count = job % 10 ? 120 : 6000, lowest = count - 1 - job;
    try {
      run(count, [&](int64_t task) {
        if (task >= lowest) throw task;
      });
      EXPECT(false);
    } catch (const int64_t task) {
      EXPECT(task == lowest);
    }
    check_jobs(run, job, 2);
  }
}

void a_job_within_a_task_stays_on_its_thread() {
  set_thread_count(4);
  parallel_tasks(50, [](int64_t) {
    EXPECT(thread_count() == 1);
    const std::thread::id outer = std::this_thread::get_id();
    parallel_tasks(50, [&](int64_t) { EXPECT(std::this_thread::get_id() == outer); });
  });
}

void in_team(int64_t count, FunctionRef<void(int64_t)> task) { WorkerPool::own_team()->run(count, task); }

void two_teams_work_at_once() {
  for (const int threads : {2, 5, 12}) {
    WorkerPool pool(threads, Topology(system_root), threads);
    const Runner run = slot_of(pool);
    const int half = threads / 2;
    for (int round = 0; round < 10; ++round) {
      std::atomic<int> arrived{0};
      const auto work = [&] {
        EXPECT(thread_count() == half);
        in_team(half, [&](int64_t) {
          for (++arrived; arrived < 2 * half;) std::this_thread::yield();
        });
        check_jobs(parallel_tasks, round, 10);
      };
      EXPECT(pool.can_split(0));
      pool.run_in_halves(work, work);
      check_jobs(run, round, 3);
    }
  }
}

void the_first_exception_of_a_pair_is_passed_on() {
  set_thread_count(2);
  for (int round = 0; round < 90; ++round) {
    const int throwers = 1 + round % 3;  // a bit for each
    const auto throw_if = [&](int bit) {
      if (throwers & bit) throw bit;
    };
    try {
      run_together([&] { throw_if(1); }, [&] { throw_if(2); });
      EXPECT(false);
    } catch (const int bit) {
      EXPECT(bit == (throwers == 2 ? 2 : 1));
    }
    EXPECT(thread_count() == 2);
  }
}

void pairs_may_nest_and_meet_other_callers() {
  for (const int threads : {1, 2, 7}) {
    set_thread_count(threads);
    in_threads(3, [](int caller) {
      for (int round = 0; round < 20; ++round) {
        int runs[3] = {};
        const auto work = [&](int which) {
          check_jobs(parallel_tasks, caller + round, 3);
          ++runs[which];
        };
        run_together([&] { work(0); }, [&] { run_together([&] { work(1); }, [&] { work(2); }); });
        EXPECT(std::ranges::count(runs, 1) == 3);
      }
    });
  }
}

void a_forked_child_starts_its_own_pool() {
  set_thread_count(3);
  std::atomic<bool> done{false};
  std::thread other([&] {
    while (!done) check_jobs(parallel_tasks, 0, 3);
  });
  const ParallelRegion region;
  for (int round = 0; round < 10; ++round) {
    check_jobs(parallel_tasks, round, 3);
    const pid_t child = fork();
    if (child == 0) {
      check_jobs(parallel_tasks, round, 10);
      std::_Exit(0);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
  }
  done = true;
  other.join();
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string, void (*)()> checks{
      {"once", each_task_runs_once},
      {"seats", all_seats_are_taken},
      {"narrow", a_job_takes_only_the_threads_that_it_can_use},
      {"callers", callers_share_the_workers},
      {"resizing", the_size_may_change_under_many_callers},
      {"exceptions", the_lowest_exception_is_passed_on},
      {"nesting", a_job_within_a_task_stays_on_its_thread},
      {"teams", two_teams_work_at_once},
      {"pair_exceptions", the_first_exception_of_a_pair_is_passed_on},
      {"pairs", pairs_may_nest_and_meet_other_callers},
      {"fork", a_forked_child_starts_its_own_pool}};
  if (count > 2) system_root = arguments[2];
  checks.at(arguments[1])();
}
