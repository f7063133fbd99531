// How the cores that the calling thread may run on differ from each other. Only Linux says; elsewhere they
// all count as alike.
#pragma once

#include <string>
#include <vector>

namespace nbla::core {

class Topology {
 public:
  // `/proc` and `/sys` are looked for under `system_root`.
  explicit Topology(const std::string& system_root = "");

  // Hardware threads, whatever the cgroup's quota. Zero if that is not known.
  int allowed_cores() const { return allowed_; }

  // The default number of threads, given how many cores are usable.
  int worthwhile_threads(int usable) const;

  // Whether the answers below are the same for all cores.
  bool is_uniform() const { return is_uniform_; }
  // Whether two cores share their NUMA node and their last cache. Unknown cores do.
  bool are_near(int core, int other) const;
  bool is_slower(int core, int other) const;

 private:
  struct Core {
    bool allowed = false;
    int node = 0;
    int cache = -1, sibling = -1;  // the lowest core that shares its last cache, and its physical core
    int capacity = 0;              // its speed, where the fastest has 1024
  };

  void read_cores(const std::string& devices);
  void read_nodes(const std::string& devices);
  bool knows(int core) const;

  std::vector<Core> cores_;  // by number
  int allowed_ = 0;
  bool is_uniform_ = true;
};

}  // namespace nbla::core
