#include "core/isa.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "core/error.hpp"
#include "core/platform.hpp"

namespace nbla::core {
namespace {

// An index into supported_isa_names(), which lists them in the order of the enumeration.
int index_of(std::string_view name) {
  const std::vector<std::string> names = supported_isa_names();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string choices;
  for (const std::string& choice : names) choices += (choices.empty() ? "" : ", ") + choice;
  NBLA_FAIL("the instruction set (NBLA_ISA) must be one that this processor has ({}), got '{}'", choices,
            name);
}

constexpr int unchosen = -1;
std::atomic<int> chosen{unchosen};
thread_local AlgorithmLog* innermost_log = nullptr;

}  // namespace

std::vector<std::string> supported_isa_names() {
  std::vector<std::string> names{"baseline"};
  if (cpu_has_avx2()) names.emplace_back("avx2");
  if (cpu_has_avx512()) names.emplace_back("avx512");
  return names;
}

Isa active_isa() {
  if (chosen.load(std::memory_order_relaxed) == unchosen) {
    const char* name = std::getenv("NBLA_ISA");
    select_isa(name && *name ? name : supported_isa_names().back());
  }
  return static_cast<Isa>(chosen.load(std::memory_order_relaxed));
}

std::string active_isa_name() { return supported_isa_names()[static_cast<int>(active_isa())]; }

void select_isa(std::string_view name) { chosen = index_of(name); }

void note_algorithm(const char* name) {
  for (AlgorithmLog* log = innermost_log; log; log = log->outer_) log->names.emplace_back(name);
}

AlgorithmLog::AlgorithmLog() : outer_(std::exchange(innermost_log, this)) {}
AlgorithmLog::~AlgorithmLog() { innermost_log = outer_; }

}  // namespace nbla::core
