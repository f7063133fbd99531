#include "exec/plan/owners.hpp"

#include <map>
#include <mutex>
#include <unordered_map>

#include "core/last_blamed.hpp"
#include "exec/node_error.hpp"

namespace nbla::exec::plan {
namespace {

struct OwnerKey {
  int task;
  bool backward;
  std::string_view function;

  auto operator<=>(const OwnerKey&) const = default;
};

struct OwnerTable {
  std::mutex mutex;
  std::map<OwnerKey, std::string> names;
  std::unordered_map<const char*, OwnerKey> keys;  // by the address of a name
};

OwnerTable& owner_table() {
  static auto& table = *new OwnerTable;  // never freed, since plans may outlive static objects
  return table;
}

}  // namespace

const char* owner_name(const Schedule& schedule, int task) {
  const OwnerKey key{task, schedule.pattern().backward, schedule.node(task).op()->info().function_name};
  OwnerTable& table = owner_table();
  const std::lock_guard lock(table.mutex);
  const auto [entry, is_new] = table.names.try_emplace(key, key.function);
  if (is_new) table.keys.emplace(entry->second.c_str(), key);
  return entry->second.c_str();
}

CgFunction* owning_node(const char* owner, const Schedule& schedule) {
  OwnerTable& table = owner_table();
  const std::lock_guard lock(table.mutex);
  const auto found = table.keys.find(owner);
  if (found == table.keys.end()) return nullptr;
  const OwnerKey& key = found->second;
  const bool fits = key.backward == schedule.pattern().backward && key.task < schedule.size() &&
                    key.function == schedule.node(key.task).op()->info().function_name;
  return fits ? &schedule.node(key.task) : nullptr;
}

void blaming_owners(const Schedule& schedule, FunctionRef<void()> body) {
  take_last_blamed();
  try {
    body();
  } catch (const NodeError&) {
    throw;
  } catch (const Exception& error) {
    if (CgFunction* const node = owning_node(take_last_blamed(), schedule)) throw NodeError(error, *node);
    throw;
  }
}

}  // namespace nbla::exec::plan
