// Lines on standard error: NBLA_LOG_INFO("loss {}", loss).
#pragma once

#include "nbla/common.hpp"

namespace nbla::api {

template <class... Args>
void log_line(const char* level, const string& pattern, const Args&... args) {
  [[maybe_unused]] const auto text = [](const auto& value) { return (std::ostringstream() << value).str(); };
  std::cerr << core::format("[nbla][{}]: {}\n", level, core::fill_in(pattern, {text(args)...}));
}

}  // namespace nbla::api

#define NBLA_LOG_TRACE(...) static_cast<void>(0)
#define NBLA_LOG_DEBUG(...) static_cast<void>(0)
#define NBLA_LOG_INFO(...) ::nbla::api::log_line("INFO", __VA_ARGS__)
#define NBLA_LOG_WARN(...) ::nbla::api::log_line("WARNING", __VA_ARGS__)
#define NBLA_LOG_ERROR(...) ::nbla::api::log_line("ERROR", __VA_ARGS__)
#define NBLA_LOG_CRITICAL(...) ::nbla::api::log_line("CRITICAL", __VA_ARGS__)
