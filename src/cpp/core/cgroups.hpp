// The processor quota that Linux's control groups give this process.
#pragma once

#include <string>

namespace nbla::core {

// Its own group and each one above it may set a quota, in either version. `/proc` and the mounts are looked
// for under `system_root`.
int capped_by_cgroups(int cores, const std::string& system_root = "");

}  // namespace nbla::core
