// The networks of nnabla's files, free of protobuf, and their loops. docs/files.md describes those.
#pragma once

#include <map>

#include "core/names.hpp"

namespace nbla::model {

// A variable or a function. Its shape or its arguments stay in the file's entry at `source`.
struct Declaration {
  std::string name, type;
  core::Names loops;  // around it, outermost first
  core::Names inputs, outputs;
  std::string controlled_loop;  // counts only for the types of function that control one
  int64_t bytes = 0;            // of its entry
  int source = 0;
};

struct Declarations {
  std::map<std::string, int64_t> rounds;  // by loop
  std::vector<Declaration> variables, functions;
};

// With a copy of each entry for each round of its loops, and a name of its own for each function. Those that
// controlled a loop become Identity, or Split and Stack along the axis of their recurrent_param.
Declarations unrolled(const Declarations& network);

// For each of `variables`, the names of its copies in the unrolled network.
std::vector<core::Names> names_in_every_round(const Declarations& network, const core::Names& variables);

}  // namespace nbla::model
