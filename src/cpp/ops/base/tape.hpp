// The gradient of a function that is written in terms of ops, from those ops' own rules.
#pragma once

#include "core/function_ref.hpp"
#include "ops/base/grad.hpp"

namespace nbla::ops {

using Expansion = FunctionRef<Values(const Values&)>;

// The inputs and outputs that `differentiate_through` will read.
Reads reads_through(Expansion function, const GradQuery& query);

// Of the function's intermediate values, only those that some rule reads are computed again.
void differentiate_through(Expansion function, Grad& g);

}  // namespace nbla::ops
