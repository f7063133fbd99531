// What the library asks of the program that it runs in, such as a Python interpreter.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "core/platform.hpp"

namespace nbla::core {

// The host's graphs and arrays are changed only under its lock (Python's GIL); kernels run without it.
struct Host {
  void* (*unlock)() = nullptr;
  void (*lock)(void* token) = nullptr;
  void (*check_interrupt)() = nullptr;          // throws if the user wants to stop
  void (*warn)(const char* message) = nullptr;  // may throw
  void (*log)(const char* message) = nullptr;
};
void set_host(const Host& host);

// Whether an environment variable is set, to anything but "" or "0".
bool is_switched_on(const char* variable);

void check_interrupt();
void warn(const std::string& message);
void log_warning(const std::string& message);  // for what is slow rather than wrong
void print_warning(const char* message);       // what both do without a host

// The stretch in which kernels run. Subnormals are flushed to zero, since arithmetic on them is slow enough
// to stall a converging model. The host's lock is released if the kernels touch many elements.
class KernelScope {
 public:
  // Only work whose results are thrown away if it fails may be interrupted.
  enum Interrupts { wait, may_stop_it };

  explicit KernelScope(int64_t elements, Interrupts interrupts = wait);
  ~KernelScope();
  KernelScope(const KernelScope&) = delete;

  // For the pauses within a kernel. Now and then it takes the host's lock back, and throws if the user wants
  // to stop.
  static void poll();

 private:
  using Clock = std::chrono::steady_clock;

  void check_under_lock();

  FloatMode caller_mode_;
  void* lock_token_ = nullptr;
  KernelScope* outer_;  // the one that was polled before
  Clock::time_point next_poll_;
};

}  // namespace nbla::core
