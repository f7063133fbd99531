// A cache is an output that extends an input along a free axis, such as a decoder's keys or values.
#pragma once

#include "model/graph.hpp"

namespace nbla::model {

struct Cache {
  int input, axis;
  int input_node, joining_node;
};

// If the output is a cache, of float32 or float16 on both sides, and passes through no other dtype.
std::optional<Cache> cache_in(const ModelGraph& graph, const Variant& variant, int output);

// Makes each cache that only matrix products read float16: its input, its output, and so what the model reads
// of it.
void narrow_caches(ModelGraph& graph);

}  // namespace nbla::model
