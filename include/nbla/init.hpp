#pragma once

#include "nbla/common.hpp"

namespace nbla {

// The library needs no setting up; this is for programs that call it.
inline void init_cpu() {}

// Gives the memory that is kept for reuse back to the system.
void clear_cpu_memory_cache();

// How many threads the kernels use, the caller's included. Results do not depend on it.
int get_num_threads();
void set_num_threads(int count);

// Caps the working memory of each planned graph, at the cost of computing some values twice; 0 for no cap.
// Like `set_seed`, it must not be called while another thread runs a graph.
void set_memory_budget(Size_t bytes);

// Restarts the initializers, and the random functions that have no seed of their own.
void set_seed(uint32_t seed);

}  // namespace nbla
