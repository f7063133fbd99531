// The table of a .nbla file, which is its model graph as bytes.
#pragma once

#include "model/graph.hpp"

namespace nbla::model {

constexpr uint64_t format_version = 2;

std::string encode_table(const ModelGraph& graph);

// Every op in the result exists and has its arguments and inputs, and every index is in range. What the
// arguments and shapes must be, the ops check when a graph is planned.
ModelGraph decode_table(std::string_view table, uint64_t version = format_version);

}  // namespace nbla::model
