#pragma once

#include "ops/base/chain.hpp"

namespace nbla::ops {

// Finds the compound formulas and the centred sums of a chain (kernels/compound_formulas.hpp).
void take_shortcuts(Chain& chain);

}  // namespace nbla::ops
