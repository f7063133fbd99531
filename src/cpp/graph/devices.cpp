#include "graph/devices.hpp"

namespace nbla::graph {

ops::Accelerator* device_for(const Context&) { return nullptr; }

}  // namespace nbla::graph
