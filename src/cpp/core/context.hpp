#pragma once

#include <memory>
#include <string>
#include <vector>

namespace nbla {

// Where a function runs and in what precision. A function keeps the context it was built under.
struct Context {
  std::vector<std::string> backend{"cpu:float"};  // "device:precision", best first
  std::string array_class;
  std::string device_id{"0"};

  // Results and gradients are stored as float16. Arithmetic is float32 all the same.
  bool is_half() const { return !backend.empty() && backend[0].ends_with(":half"); }
};
using ContextPtr = std::shared_ptr<const Context>;

}  // namespace nbla
