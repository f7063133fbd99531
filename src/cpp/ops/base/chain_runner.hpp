// Runs a chain over arrays of any strides, tile by tile, on all threads.
#pragma once

#include "ops/base/chain.hpp"

namespace nbla::ops {

int64_t chain_workspace(const Chain& chain, const Call& call);
void run_chain(const Chain& chain, const Call& call);

}  // namespace nbla::ops
