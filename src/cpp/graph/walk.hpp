#pragma once

#include "core/function_ref.hpp"
#include "core/pointer_index.hpp"
#include "graph/cg_function.hpp"

namespace nbla::graph {

// The functions that some variables depend on, each once and after all that it depends on: depth first,
// inputs from left to right. This is the order of a forward pass, and so of its side effects.
struct Walk {
  std::vector<CgFunctionPtr> nodes;
  PointerIndex seen;

  bool contains(const CgFunction* node) const { return seen.find(node) != PointerIndex::absent; }
};

// Goes from a node to the parent of an input only where `follow(node, input)` says so.
Walk walk(const Variables& roots, FunctionRef<bool(const CgFunction&, int input)> follow);

enum class Follow { connected_inputs, active_inputs, gradients };
Walk walk(const Variables& roots, Follow follow = Follow::active_inputs);

}  // namespace nbla::graph
