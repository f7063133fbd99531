#pragma once

#include "core/error.hpp"
#include "graph/cg_function.hpp"

namespace nbla::exec {

// An error at one node of a graph. A host that knows where the node was built adds that to the message.
class NodeError : public Exception {
 public:
  NodeError(const Exception& error, CgFunction& culprit)
      : Exception(error), node(culprit.shared_from_this()) {}

  CgFunctionPtr node;
};

// Runs `body`, and makes a NodeError of any Exception from it.
template <class Body>
void blaming_node(CgFunction& node, const Body& body) {
  try {
    body();
  } catch (const NodeError&) {
    throw;
  } catch (const Exception& error) {
    throw NodeError(error, node);
  }
}

}  // namespace nbla::exec
