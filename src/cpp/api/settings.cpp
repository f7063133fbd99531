#include "core/thread_pool.hpp"
#include "exec/executor.hpp"
#include "exec/plan/planner.hpp"
#include "nbla/init.hpp"

namespace nbla {

string Context::to_string() const {
  return core::format("Context(backend=[{}], array_class={}, device_id={})", string_join(backend, ", "),
                      array_class, device_id);
}

Context GlobalContext::get_current_context() const { return *exec::api_settings().context; }

void GlobalContext::set_current_context(const Context& context) const {
  exec::Settings settings = exec::api_settings();
  settings.context = make_shared<Context>(context);
  exec::set_api_settings(settings);
}

bool AutoForward::get_auto_forward() const { return exec::api_settings().auto_forward; }

void AutoForward::set_auto_forward(bool on) const {
  exec::Settings settings = exec::api_settings();
  settings.auto_forward = on;
  exec::set_api_settings(settings);
}

void SingletonManager::clear() {
  GlobalContext().set_current_context({});
  AutoForward().set_auto_forward(false);
  clear_cpu_memory_cache();
}

void clear_cpu_memory_cache() { core::clear_memory_cache(); }

int get_num_threads() { return core::thread_count(); }

void set_num_threads(int count) { core::set_thread_count(count); }

void set_memory_budget(Size_t bytes) {
  NBLA_REQUIRE(bytes >= 0, "set_memory_budget: bytes must not be negative, got {}", bytes);
  exec::plan::settings().options.budget = bytes;
}

}  // namespace nbla
