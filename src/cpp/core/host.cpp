#include "core/host.hpp"

#include <cstdio>
#include <cstdlib>

namespace nbla::core {
namespace {

Host host;

// Winning the lock back from another thread can take milliseconds, so short kernels keep it.
constexpr int64_t least_unlocked_elements = 1 << 14;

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

KernelScope::KernelScope(int64_t elements) : caller_mode_(float_mode()) {
  if (host.unlock && elements >= least_unlocked_elements) lock_token_ = host.unlock();
  set_float_mode(with_subnormals_flushed(caller_mode_));
}

KernelScope::~KernelScope() {
  set_float_mode(caller_mode_);
  if (lock_token_) host.lock(lock_token_);
}

}  // namespace nbla::core
