#include "core/host.hpp"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "core/threads/parallel_region.hpp"

namespace nbla::core {
namespace {

Host host;

// Winning the lock back from another thread can take milliseconds, so short kernels keep it.
constexpr int64_t least_unlocked_elements = 1 << 14;

thread_local KernelScope* polled_scope = nullptr;

}  // namespace

void set_host(const Host& services) { host = services; }

bool is_switched_on(const char* variable) {
  const char* const value = std::getenv(variable);
  return value && *value && std::string_view(value) != "0";
}

void check_interrupt() {
  if (host.check_interrupt) host.check_interrupt();
}

void warn(const std::string& message) { (host.warn ? host.warn : print_warning)(message.c_str()); }

void log_warning(const std::string& message) { (host.log ? host.log : print_warning)(message.c_str()); }

void print_warning(const char* message) { std::fprintf(stderr, "nbla: warning: %s\n", message); }

KernelScope::KernelScope(int64_t elements, Interrupts interrupts) : caller_mode_(float_mode()) {
  if (host.unlock && elements >= least_unlocked_elements) lock_token_ = host.unlock();
  set_float_mode(with_subnormals_flushed(caller_mode_));
  outer_ = std::exchange(polled_scope, lock_token_ && interrupts == may_stop_it ? this : nullptr);
  begin_parallel_region();
}

KernelScope::~KernelScope() {
  end_parallel_region();
  polled_scope = outer_;
  set_float_mode(caller_mode_);
  if (lock_token_) host.lock(lock_token_);
}

void KernelScope::poll() {
  KernelScope* const scope = polled_scope;
  if (!scope) return;
  const Clock::time_point now = Clock::now();
  const bool is_first = scope->next_poll_ == Clock::time_point();
  if (now < scope->next_poll_) return;
  scope->next_poll_ = now + std::chrono::milliseconds(200);
  if (!is_first) scope->check_under_lock();
}

// The host may run code of its own here, such as a signal handler.
void KernelScope::check_under_lock() {
  struct Resume {
    KernelScope* scope;

    ~Resume() {
      polled_scope = scope;
      set_float_mode(with_subnormals_flushed(scope->caller_mode_));
      scope->lock_token_ = host.unlock();
    }
  };
  host.lock(lock_token_);
  const Resume resume{std::exchange(polled_scope, nullptr)};
  set_float_mode(caller_mode_);
  check_interrupt();
}

}  // namespace nbla::core
