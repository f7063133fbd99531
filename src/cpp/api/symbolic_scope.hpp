#pragma once

namespace nbla::api {

// While one exists, this thread's functions only add nodes, in float32, whatever the settings of the process.
class SymbolicScope {
 public:
  SymbolicScope();
  ~SymbolicScope();
  SymbolicScope(const SymbolicScope&) = delete;
};

}  // namespace nbla::api
