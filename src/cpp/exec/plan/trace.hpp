// Lowers schedules to a program by running them on a machine that only takes notes.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// An array that the forward pass keeps only for the backward pass. A plan holds it in the arena, or not at
// all.
struct Deferred {
  int forward_slot, backward_slot;
  int value;
};

// The dtype of an array that some op passes on unconverted.
struct Guard {
  bool backward;
  Place place;
  DType dtype;
};

struct Trace {
  Program program;
  std::vector<Deferred> deferred;
  std::vector<Guard> guards;
};

// What a forward pass that has not run yet will leave in its arrays. The views have no memory.
using Foreseen = std::unordered_map<const SyncedArray*, View>;

// Either schedule may be null. Arrays that were last written by `steady_since` count as steady.
// Gives none if the schedules cannot be planned. If nothing can be deferred, a forward is traced alone.
std::optional<Trace> trace(const Schedule* forward, const Schedule* backward, Moment steady_since,
                           const Foreseen& foreseen);

}  // namespace nbla::exec::plan
