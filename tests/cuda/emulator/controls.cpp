#include "controls.hpp"

#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

#include "device.hpp"

namespace nbla::emulator {
namespace {

struct Failure {
  int status = 0;
  int64_t times = INT64_MAX;
};

struct Controls {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t, std::less<>> counts;
  std::string failure_list;
  std::map<std::string, Failure, std::less<>> failures;

  void read_failures(const char* list) {
    if (failure_list == list) return;
    failure_list = list;
    failures.clear();
    std::istringstream entries(failure_list);
    for (std::string entry, function; std::getline(entries, entry, ',');) {
      std::istringstream fields(entry);
      std::getline(fields, function, ':');
      Failure& failure = failures[function];
      fields >> failure.status;
      if (fields.get() == ':') fields >> failure.times;
    }
  }
};

Controls& controls() {
  static Controls& one = *new Controls;
  return one;
}

}  // namespace

int enter_call(std::string_view function) {
  const std::lock_guard lock(controls().mutex);
  count(function);
  const char* const list = std::getenv("NBLA_EMULATOR_FAIL");
  controls().read_failures(list ? list : "");
  const auto found = controls().failures.find(function);
  return found != controls().failures.end() && found->second.times-- > 0 ? found->second.status : 0;
}

void count(std::string_view event, int64_t times) {
  const std::lock_guard lock(controls().mutex);
  auto found = controls().counts.find(event);
  if (found == controls().counts.end()) found = controls().counts.emplace(event, 0).first;
  found->second += times;
}

bool is_dry() { return setting("NBLA_EMULATOR_DRY", 0); }

}  // namespace nbla::emulator

const char* nbla_emulator_counts() {
  auto& controls = nbla::emulator::controls();
  const std::lock_guard lock(controls.mutex);
  thread_local std::string text;
  text.clear();
  for (const auto& [event, times] : controls.counts) text += event + " " + std::to_string(times) + "\n";
  return text.c_str();
}
