// Tells the caller of a backward pass when a gradient is final, so that it can travel while the rest runs.
#pragma once

#include <functional>

#include "exec/schedule.hpp"

namespace nbla::exec {

struct GradientWatch {
  std::vector<NdArrayPtr> arrays;
  // Gets the index of each array once. The pass does not touch that array again. The order depends on how
  // the pass is run.
  std::function<void(int index)> on_final;
};

// The watched arrays of one pass that have not been announced yet.
class FinalGradients {
 public:
  FinalGradients(const Schedule& backward, const GradientWatch& watch);

  // Whether this array is watched, and no task from `task` on touches it.
  bool is_final_before(const NdArray& array, int task) const;

  void announce(const NdArray& array);
  // Announces all that no task from `task` on touches.
  void announce_before(int task);

 private:
  struct Watched {
    std::vector<int> indices;  // of the arrays over one buffer
    int last_task = Pattern::none;
  };
  void announce(Watched& watched);

  const GradientWatch& watch_;
  core::PointerIndex numbers_;
  std::vector<Watched> buffers_;
  std::vector<int> by_last_task_;  // latest first
};

}  // namespace nbla::exec
