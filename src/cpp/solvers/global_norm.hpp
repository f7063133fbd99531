#pragma once

#include <vector>

#include "core/nd_array.hpp"

namespace nbla::solvers {

// Scales the gradients by one factor, so that their Euclidean norm together is at most `limit`, and gives the
// norm that they had. If that is not finite, they stay as they are. An array that is listed twice counts
// once.
double clip_by_global_norm(const std::vector<NdArrayPtr>& gradients, double limit);

}  // namespace nbla::solvers
