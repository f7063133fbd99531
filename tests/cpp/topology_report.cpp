// Usage: topology_report FOLDER USABLE CORE OTHER, with FOLDER in the place of /. Prints the allowed cores,
// the default number of threads, and whether the cores are uniform, CORE is near OTHER, and CORE is the
// slower.
#include <cstdio>
#include <cstdlib>

#include "core/threads/topology.hpp"

int main(int, char** arguments) {
  const nbla::core::Topology topology(arguments[1]);
  const int core = std::atoi(arguments[3]), other = std::atoi(arguments[4]);
  std::printf("%d %d %d %d %d\n", topology.allowed_cores(),
              topology.worthwhile_threads(std::atoi(arguments[2])), topology.is_uniform(),
              topology.are_near(core, other), topology.is_slower(core, other));
}
