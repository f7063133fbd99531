#include "core/threads/topology.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "core/system_files.hpp"

namespace nbla::core {
namespace {

constexpr int full_capacity = 1024;

// Of a list such as "0-3,8".
std::vector<int> listed_numbers(std::string_view list) {
  constexpr int largest = 1 << 16;  // far above the most cores that Linux can be built for
  std::vector<int> numbers;
  for (const std::string& range : split_fields(list, ',')) {
    int first = 0, last = 0;
    const int found = std::sscanf(range.c_str(), "%d-%d", &first, &last);
    if (found < 1 || first < 0) continue;
    for (int number = first; number <= std::min(found == 2 ? last : first, largest); ++number)
      numbers.push_back(number);
  }
  return numbers;
}

std::vector<int> numbers_in_file(const std::string& path) { return listed_numbers(system_file_text(path)); }

std::vector<int> affinity(const std::string& system_root) {
  constexpr std::string_view key = "Cpus_allowed_list:";
  for (const std::string& line :
       split_fields(system_file_text(system_root + "/proc/thread-self/status"), '\n')) {
    if (line.starts_with(key)) return listed_numbers(line.substr(key.size()));
  }
  return {};
}

}  // namespace

Topology::Topology(const std::string& system_root) {
  const std::string devices = system_root + "/sys/devices/";
  // The mask may also name cores that could be plugged in.
  const std::vector<int> online = numbers_in_file(devices + "system/cpu/online");
  for (const int core : affinity(system_root)) {
    if (!std::ranges::binary_search(online, core)) continue;
    cores_.resize(std::max<size_t>(cores_.size(), core + 1));
    cores_[core].allowed = true;
    ++allowed_;
  }
  if (allowed_ <= 2) return;  // A thief has no choice of victim, and a short program is spared the reading.
  read_cores(devices);
  read_nodes(devices);
  const int last = static_cast<int>(cores_.size()) - 1;
  for (int core = 0; core < last; ++core)
    is_uniform_ &= are_near(core, last) && !is_slower(core, last) && !is_slower(last, core);
}

// Each list is read once for all the cores in it.
void Topology::read_cores(const std::string& devices) {
  // Linux gives no capacities for many of Intel's hybrid processors. Their efficiency cores have vector units
  // of half the width.
  for (const int core : numbers_in_file(devices + "cpu_atom/cpus")) {
    if (knows(core)) cores_[core].capacity = full_capacity / 2;
  }
  for (int core = 0; core < std::ssize(cores_); ++core) {
    if (!knows(core) || cores_[core].sibling >= 0) continue;
    const std::string folder = devices + "system/cpu/cpu" + std::to_string(core);
    if (cores_[core].capacity == 0) {
      const int capacity = std::atoi(system_file_text(folder + "/cpu_capacity").c_str());
      cores_[core].capacity = capacity > 0 ? capacity : full_capacity;
    }
    cores_[core].sibling = core;
    for (const int other : numbers_in_file(folder + "/topology/thread_siblings_list")) {
      if (!knows(other)) continue;
      cores_[other].sibling = core;
      cores_[other].capacity = cores_[core].capacity;
    }
    if (cores_[core].cache >= 0) continue;
    for (const int other : numbers_in_file(folder + "/cache/index3/shared_cpu_list")) {
      if (knows(other)) cores_[other].cache = core;
    }
  }
}

void Topology::read_nodes(const std::string& devices) {
  for (const int node : numbers_in_file(devices + "system/node/online")) {
    for (const int core : numbers_in_file(devices + "system/node/node" + std::to_string(node) + "/cpulist")) {
      if (knows(core)) cores_[core].node = node;
    }
  }
}

// Many jobs have one task for each thread, and so last as long as the slowest core takes. Siblings share the
// multipliers and the second cache, which one thread's products fill. They help the other kernels a little,
// and that outweighs the finer cut only while the threads are few.
int Topology::worthwhile_threads(int usable) const {
  constexpr int least_cores_without_siblings = 8, least_fast_cores = 4;
  int fastest = 0, fast_threads = 0, fast_cores = 0;
  for (const Core& core : cores_) fastest = std::max(fastest, core.capacity);
  for (int number = 0; number < std::ssize(cores_); ++number) {
    if (!knows(number) || 2 * cores_[number].capacity < fastest) continue;
    ++fast_threads;
    fast_cores += cores_[number].sibling == number;
  }
  if (fast_cores < least_fast_cores) return usable;
  return std::min(usable, fast_cores >= least_cores_without_siblings ? fast_cores : fast_threads);
}

bool Topology::knows(int core) const {
  return core >= 0 && core < std::ssize(cores_) && cores_[core].allowed;
}

bool Topology::are_near(int core, int other) const {
  if (!knows(core) || !knows(other)) return true;
  return cores_[core].node == cores_[other].node && cores_[core].cache == cores_[other].cache;
}

// Cores of one kind differ by a few percent in their highest clock rate.
bool Topology::is_slower(int core, int other) const {
  return knows(core) && knows(other) && 4 * cores_[core].capacity < 3 * cores_[other].capacity;
}

}  // namespace nbla::core
