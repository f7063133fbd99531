// What the core asks of the shared library that adds GPUs.
#pragma once

#include <vector>

#include "ops/base/accelerator.hpp"

namespace nbla::graph {

class Plugin {
 public:
  // Goes up whenever this class, or one that it reaches, changes its layout or its meaning.
  static constexpr int interface_version = 1;

  struct Devices {
    int count;
    std::string absence;  // why there are none
  };
  // Raises if there are devices that cannot be used.
  virtual Devices find_devices() = 0;

  // Starts a device and checks it. It is not called again for one that has started.
  virtual ops::Accelerator& start(int number) = 0;

  // A line for the driver, each device and each library, with the remedy for whatever is wrong.
  virtual std::vector<std::string> report() = 0;

 protected:
  ~Plugin() = default;
};

}  // namespace nbla::graph

// The library's one entry point. It gives null if it was built for another version.
extern "C" [[gnu::visibility("default")]] nbla::graph::Plugin* nbla_plugin(int interface_version);
