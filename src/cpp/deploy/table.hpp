// The table of a .nbla file, which is its Description as bytes.
#pragma once

#include "deploy/graph.hpp"

namespace nbla::deploy {

std::string encode_table(const Description& description);

// Every op in the result exists and has its arguments and inputs, and every index is in range. What the
// arguments and shapes must be, the ops check when a graph is planned.
Description decode_table(std::string_view table);

}  // namespace nbla::deploy
