#pragma once

#include "exec/schedule.hpp"

namespace nbla::exec::plan {

// Why schedules cannot be planned.
struct Obstacle {
  const char* reason;
  CgFunction* node = nullptr;  // at which the trace ended, if any
};

// Either schedule may be null. Gives none if they can be traced.
std::optional<Obstacle> find_obstacle(const Schedule* forward, const Schedule* backward);

}  // namespace nbla::exec::plan
