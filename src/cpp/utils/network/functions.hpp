// Applying a Function message to variables.
#pragma once

#include "graph/cg_function.hpp"
#include "utils/files/messages.hpp"

namespace nbla::utils {

// What a graph is built for.
struct BuildSettings {
  ContextPtr context;
  int64_t saved_batch_size = 1, batch_size = 1;
  int64_t epoch = 0;  // varies the draws of functions that have a seed of their own
};

// With the batch size for each negative size.
core::Shape resolve_shape(core::Shape shape, int64_t batch_size);

bool has_own_seed(const proto::Function& function);

// Raises if the function has no block of arguments, unless zeros are its defaults.
void require_arguments(const proto::Function& function);

// Whether it drops or augments at random, or follows the statistics of the batch.
bool works_as_in_training(const proto::Function& function);

// `output` is the declared shape of the function's first output.
graph::Variables apply(const proto::Function& function, const graph::Variables& present,
                       const core::Shape& output, const BuildSettings& settings);

}  // namespace nbla::utils
