#pragma once

#include <memory>
#include <string>
#include <vector>

namespace nbla {

// Where a function runs and in what precision. A function keeps the context it was built under.
struct Context {
  Context() = default;
  Context(std::vector<std::string> backends, std::string arrays = "", std::string device = "0")
      : backend(std::move(backends)), array_class(std::move(arrays)), device_id(std::move(device)) {}

  std::vector<std::string> backend{"cpu:float"};  // "device:precision", best first
  std::string array_class;
  std::string device_id{"0"};

  // Results and gradients are stored as float16. Arithmetic is float32 all the same.
  bool is_half() const { return !backend.empty() && backend[0].ends_with(":half"); }

  Context& set_backend(std::vector<std::string> backends) {
    backend = std::move(backends);
    return *this;
  }
  Context& set_array_class(std::string arrays) {
    array_class = std::move(arrays);
    return *this;
  }
  Context& set_device_id(std::string device) {
    device_id = std::move(device);
    return *this;
  }
  std::string to_string() const;
};
using ContextPtr = std::shared_ptr<const Context>;

}  // namespace nbla
