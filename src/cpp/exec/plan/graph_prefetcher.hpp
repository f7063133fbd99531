// Before each pass the graph is walked and checked on one thread, and the last pass has usually pushed it out
// of the cache. Following its pointers would wait for each object in turn; with their addresses known from
// last time, all can be fetched at once.
#pragma once

#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

class GraphPrefetcher {
 public:
  GraphPrefetcher() = default;
  GraphPrefetcher(const Schedule& schedule, const Plan& plan);

  // Only a hint to the processor, so it does no harm if the objects are gone.
  void prefetch() const;

 private:
  template <class T>
  void add(const T* objects, size_t count = 1);

  std::vector<uintptr_t> lines_;
};

}  // namespace nbla::exec::plan
